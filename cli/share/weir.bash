# Completion for bash. Made by tools/reference.py from `weir --help`.

# shellcheck disable=SC2207 # the words hold no spaces
_weir() {
    local word=$2 previous=$3 command=${COMP_WORDS[1]} position=$COMP_CWORD words
    if [[ $previous == = ]]; then
        previous=${COMP_WORDS[COMP_CWORD - 2]}
    fi
    if [[ $command == dead || $command == waiting ]] && ((position > 2)); then
        command+=" ${COMP_WORDS[2]}"
    fi
    case $position:$command:$previous:$word in
    1:*) words='run check status pause resume set unset dead waiting reset split merge --help --version' ;;
    2:dead:*) words='list summary retry drop' ;;
    2:waiting:*) words='list retry drop' ;;
    2:set:* | 2:unset:*) words='rate key-rate concurrency max-in-flight' ;;
    *:--results:*) words='stdout' ;;
    *:--start:*) words='beginning end' ;;
    *:--format:*) words='auto jsonl lines csv json' ;;
    *:--delimiter:*) words='tab space' ;;
    *:--consume:*) words='read delete' ;;
    *:--unwrap:*) words='sns eventbridge' ;;
    *:--unmatched:*) words='ack return' ;;
    *:--concurrency:*) words='auto' ;;
    *:--max-in-flight:*) words='auto' ;;
    *:--mode:*) words='auto always-poll-max-messages fixed-high-throughput' ;;
    *:--limit-outage:*) words='pause share full' ;;
    *:--key-concurrency:*) words='unlimited' ;;
    *:--overflow:*) words='wait defer' ;;
    *:--order:*) words='none key all' ;;
    *:--retry-for:*) words='unlimited' ;;
    *:--outage-after:*) words='never' ;;
    *:--timeout:*) words='never' ;;
    *:--max-outage:*) words='never' ;;
    *:--dead-letter:*) words='store none drop broker' ;;
    *:--max-segments:*) words='auto' ;;
    *:--progress:*) words='batch manual' ;;
    *:--envelope:*) words='raw sqsd pubsub cloudevents lambda array ndjson' ;;
    *:--until-idle:*) words='never' ;;
    *:--max-messages:*) words='unlimited' ;;
    *:--max-rejects:*) words='unlimited' ;;
    *:--stop-timeout:*) words='never' ;;
    *:--log-level:*) words='debug info warning error' ;;
    *:--log-format:*) words='text json' ;;
    *:--to:*) words='start end' ;;
    *:-*)
        words='--source --sink --body --body-file --results
            --store --name --setup --start --format
            --delimiter --encoding --follow --table --consume
            --order-column --id-column --body-column --notify-channel --verify-md5
            --unwrap --filter --unmatched --id-from --max-message-size
            --concurrency --max-in-flight --batch --linger --mode
            --max-wait --poll-time --poll-period --max-bytes --rate
            --tag --cost --tasks --limit-store --limit-name
            --limit-outage --key --limit-key --key-concurrency --key-rate
            --overflow --order --attempts --backoff --retry-for
            --outage-after --max-waiting-bytes --timeout --max-outage --dead-letter
            --segments --max-segments --progress --claim-timeout --seen-retention
            --envelope --batch-body --batch-results --method --header
            --content-type --webhook-secret --allow-address --ca-file --unix-socket
            --ack-status --retry-status --reject-status --busy-status --verdict
            --rate-headers --connect-timeout --oauth2-token-url --oauth2-client-id --oauth2-client-secret
            --oauth2-scope --oauth2-param --auth --client-cert --client-key
            --until-idle --max-messages --max-rejects --dry-run --stop-timeout
            --listen --log-level --log-format'
        case $command in
        'check') words+=' --offline' ;;
        'status') words+=' --json' ;;
        'pause') words+=' --of-key' ;;
        'resume') words+=' --of-key' ;;
        'dead list') words+=' --id --of-key --since --error' ;;
        'dead summary') words+=' --json --id --of-key --since --error' ;;
        'dead retry') words+=' --id --of-key' ;;
        'dead drop') words+=' --id --of-key --all' ;;
        'waiting list') words+=' --id --of-key --since --error' ;;
        'waiting retry') words+=' --id --of-key --all' ;;
        'waiting drop') words+=' --id --of-key --all' ;;
        'reset') words+=' --to --segment' ;;
        esac
        ;;
    esac
    COMPREPLY=($(compgen -W "$words" -- "$word"))
}
complete -o default -F _weir weir
