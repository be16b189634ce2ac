// Serves Google's fake Pub/Sub, pstest, by REST as well as by gRPC, and prints both addresses.
// Google's own protobuf mapping reads and writes the JSON.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"net"
	"net/http"
	"strings"
	"time"

	"cloud.google.com/go/pubsub/pstest"
	"github.com/golang/protobuf/jsonpb"
	"github.com/golang/protobuf/proto"
	pb "google.golang.org/genproto/googleapis/pubsub/v1"
	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

type front struct{ fake *pstest.Server }

// Reads the request's body into `in`, and only then makes the call.
func with(r *http.Request, in proto.Message, call func() (proto.Message, error)) (proto.Message, error) {
	if err := jsonpb.Unmarshal(r.Body, in); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	return call()
}

func (f front) route(r *http.Request) (proto.Message, error) {
	name, verb, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/v1/"), ":")
	server, ctx := &f.fake.GServer, r.Context()
	switch r.Method + " " + verb {
	case "GET ":
		if strings.Contains(name, "/topics/") {
			return server.GetTopic(ctx, &pb.GetTopicRequest{Topic: name})
		}
		return server.GetSubscription(ctx, &pb.GetSubscriptionRequest{Subscription: name})
	case "PUT ":
		if strings.Contains(name, "/topics/") {
			return server.CreateTopic(ctx, &pb.Topic{Name: name})
		}
		in := &pb.Subscription{Name: name, AckDeadlineSeconds: 10}
		return with(r, in, func() (proto.Message, error) { return server.CreateSubscription(ctx, in) })
	case "POST publish":
		in := &pb.PublishRequest{Topic: name}
		return with(r, in, func() (proto.Message, error) { return server.Publish(ctx, in) })
	case "POST pull":
		in := &pb.PullRequest{Subscription: name}
		return with(r, in, func() (proto.Message, error) { return server.Pull(ctx, in) })
	case "POST acknowledge":
		in := &pb.AcknowledgeRequest{Subscription: name}
		return with(r, in, func() (proto.Message, error) { return server.Acknowledge(ctx, in) })
	case "POST modifyAckDeadline":
		in := &pb.ModifyAckDeadlineRequest{Subscription: name}
		return with(r, in, func() (proto.Message, error) { return server.ModifyAckDeadline(ctx, in) })
	}
	return nil, status.Error(codes.Unimplemented, r.Method+" "+r.URL.Path)
}

// Tells a test what became of the messages whose ids it posts.
func (f front) report(w http.ResponseWriter, r *http.Request) error {
	type fate struct {
		Deliveries, Acks int
		Deadlines        []int32
	}
	var ids []string
	if err := json.NewDecoder(r.Body).Decode(&ids); err != nil {
		return err
	}
	fates := make([]fate, len(ids))
	for i, id := range ids {
		message := f.fake.Message(id)
		fates[i] = fate{message.Deliveries, message.Acks, []int32{}}
		for _, change := range message.Modacks {
			fates[i].Deadlines = append(fates[i].Deadlines, change.AckDeadline)
		}
	}
	return json.NewEncoder(w).Encode(fates)
}

func refuse(w http.ResponseWriter, cause *status.Status) error {
	number, known := map[codes.Code]int{codes.InvalidArgument: 400, codes.NotFound: 404,
		codes.AlreadyExists: 409, codes.Unimplemented: 501}[cause.Code()]
	if !known {
		number = 500
	}
	w.WriteHeader(number)
	return json.NewEncoder(w).Encode(map[string]any{"error": map[string]any{
		"code": number, "status": code.Code(cause.Code()).String(), "message": cause.Message()}})
}

func (f front) serve(w http.ResponseWriter, r *http.Request) error {
	w.Header().Set("Content-Type", "application/json; charset=UTF-8")
	if r.URL.Path == "/fates" {
		return f.report(w, r)
	}
	out, err := f.route(r)
	if err != nil {
		return refuse(w, status.Convert(err))
	}
	// Whole, as the gRPC side sends it, and not 4 KiB at a time as it is formatted.
	text, err := (&jsonpb.Marshaler{Indent: "  "}).MarshalToString(out)
	if err == nil {
		_, err = w.Write([]byte(text))
	}
	return err
}

func (f front) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := f.serve(w, r); err != nil {
		log.Print(err)
	}
}

func main() {
	pstest.SetMinAckDeadline(time.Second)
	fake := pstest.NewServer()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("rest %s grpc %s\n", listener.Addr(), fake.Addr)
	log.Fatal(http.Serve(listener, front{fake}))
}
