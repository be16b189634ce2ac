-- A store of format 1, as Weir 1.0 wrote it. Never edit it: every release must resume it.
CREATE TABLE public.effects (
    id bigint NOT NULL,
    event integer,
    account text,
    body text
);
CREATE SEQUENCE public.effects_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.effects_id_seq OWNED BY public.effects.id;
CREATE TABLE public.events (
    id bigint NOT NULL,
    account text,
    body text
);
CREATE SEQUENCE public.events_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.events_id_seq OWNED BY public.events.id;
CREATE TABLE public.faults (
    body text NOT NULL
);
CREATE TABLE public.orders (
    body text,
    CONSTRAINT orders_body_check CHECK ((body <> 'bad'::text))
);
CREATE TABLE public.weir_claims (
    consumer bigint NOT NULL,
    segment bigint NOT NULL,
    owner text DEFAULT ''::text NOT NULL,
    expires_at bigint DEFAULT 0 NOT NULL,
    wanted_until bigint DEFAULT 0 NOT NULL
);
CREATE TABLE public.weir_consumers (
    consumer bigint NOT NULL,
    name text NOT NULL,
    shape text NOT NULL,
    sink_digest bigint NOT NULL,
    last_letter bigint NOT NULL
);
CREATE TABLE public.weir_format (
    version bigint NOT NULL
);
CREATE TABLE public.weir_head_starts (
    consumer bigint NOT NULL,
    segment bigint NOT NULL,
    mask bigint NOT NULL,
    "position" bigint NOT NULL
);
CREATE TABLE public.weir_letters (
    consumer bigint NOT NULL,
    number bigint NOT NULL,
    id bytea NOT NULL,
    key bytea NOT NULL,
    key_hash bigint NOT NULL,
    segment bigint NOT NULL,
    "position" bigint NOT NULL,
    state text NOT NULL,
    attempts bigint NOT NULL,
    failed_at bigint NOT NULL,
    error bytea NOT NULL,
    attributes bytea NOT NULL,
    body bytea NOT NULL
);
CREATE TABLE public.weir_members (
    consumer bigint NOT NULL,
    owner text NOT NULL,
    max_segments bigint NOT NULL,
    expires_at bigint NOT NULL
);
CREATE TABLE public.weir_seen (
    consumer bigint NOT NULL,
    id bytea NOT NULL,
    seen_at bigint NOT NULL
);
CREATE TABLE public.weir_segments (
    consumer bigint NOT NULL,
    segment bigint NOT NULL,
    mask bigint NOT NULL,
    epoch bigint NOT NULL,
    "position" bigint NOT NULL,
    details bytea NOT NULL,
    replay_until bigint,
    moved bigint NOT NULL
);
ALTER TABLE ONLY public.effects ALTER COLUMN id SET DEFAULT nextval('public.effects_id_seq'::regclass);
ALTER TABLE ONLY public.events ALTER COLUMN id SET DEFAULT nextval('public.events_id_seq'::regclass);
INSERT INTO public.effects VALUES (3, 2, 'ann', 'm2');
INSERT INTO public.effects VALUES (5, 1, 'eve', 'm1');
INSERT INTO public.effects VALUES (6, 3, 'bob', 'm3');
INSERT INTO public.effects VALUES (7, 5, 'eve', 'm5');
INSERT INTO public.effects VALUES (8, 7, 'bob', 'm7');
INSERT INTO public.effects VALUES (11, 6, 'ann', 'm6');
INSERT INTO public.effects VALUES (15, 10, 'ann', 'm10');
INSERT INTO public.events VALUES (1, 'eve', 'm1');
INSERT INTO public.events VALUES (2, 'ann', 'm2');
INSERT INTO public.events VALUES (3, 'bob', 'm3');
INSERT INTO public.events VALUES (4, 'cy', 'm4');
INSERT INTO public.events VALUES (5, 'eve', 'm5');
INSERT INTO public.events VALUES (6, 'ann', 'm6');
INSERT INTO public.events VALUES (7, 'bob', 'm7');
INSERT INTO public.events VALUES (8, 'cy', 'm8');
INSERT INTO public.events VALUES (9, 'eve', 'm9');
INSERT INTO public.events VALUES (10, 'ann', 'm10');
INSERT INTO public.events VALUES (11, 'bob', 'm11');
INSERT INTO public.events VALUES (12, 'cy', 'm12');
INSERT INTO public.orders VALUES ('paid');
INSERT INTO public.weir_claims VALUES (2551097490588007713, 0, '', 0, 0);
INSERT INTO public.weir_claims VALUES (2615168934325142287, 0, '', 0, 0);
INSERT INTO public.weir_consumers VALUES (2551097490588007713, 'table:events', 'table', 1796219045100440563, 4);
INSERT INTO public.weir_consumers VALUES (2615168934325142287, 'lines', 'file', -1504582015799483269, 0);
INSERT INTO public.weir_consumers VALUES (551632576522376122, 'orders', 'queue', -5273043772151135513, 1);
INSERT INTO public.weir_format VALUES (1);
INSERT INTO public.weir_head_starts VALUES (2551097490588007713, 0, 1, 12);
INSERT INTO public.weir_letters VALUES (2551097490588007713, 1, '\x34', '\x6379', -7147561070236065676, 0, 4, 'failed', 1, 1798230651571, '\x6475706c6963617465206b65792076616c75652076696f6c6174657320756e6971756520636f6e73747261696e7420226661756c74735f706b6579223a204b65792028626f6479293d286d342920616c7265616479206578697374732e', '\x7b2273656e745f6174223a302c2261747472696275746573223a5b5b226163636f756e74222c2259336b3d222c22222c66616c73655d5d2c2273797374656d223a5b5d7d', '\x6d34');
INSERT INTO public.weir_letters VALUES (2551097490588007713, 2, '\x38', '\x6379', -7147561070236065676, 0, 8, 'parked', 0, 1798230651578, '\x7061726b656420626568696e6420697473206b657927732064656164206c6574746572', '\x7b2273656e745f6174223a302c2261747472696275746573223a5b5b226163636f756e74222c2259336b3d222c22222c66616c73655d5d2c2273797374656d223a5b5d7d', '\x6d38');
INSERT INTO public.weir_letters VALUES (2551097490588007713, 4, '\x3132', '\x6379', -7147561070236065676, 0, 12, 'parked', 0, 1798230652075, '\x7061726b656420626568696e6420697473206b657927732064656164206c6574746572', '\x7b2273656e745f6174223a302c2261747472696275746573223a5b5b226163636f756e74222c2259336b3d222c22222c66616c73655d5d2c2273797374656d223a5b5d7d', '\x6d3132');
INSERT INTO public.weir_letters VALUES (551632576522376122, 1, '\x69642d626164', '\x', -1205034819632174695, 0, 0, 'failed', 1, 1798230652563, '\x6e657720726f7720666f722072656c6174696f6e20226f7264657273222076696f6c6174657320636865636b20636f6e73747261696e7420226f72646572735f626f64795f636865636b223a204661696c696e6720726f7720636f6e7461696e732028626164292e', '\x7b2273656e745f6174223a313739383233303635323339342c2261747472696275746573223a5b5b2274656e616e74222c2259574e745a513d3d222c22537472696e67222c66616c73655d5d2c2273797374656d223a5b5b2253656e7454696d657374616d70222c224d5463354f44497a4d4459314d6a4d354e413d3d222c22222c66616c73655d2c5b22417070726f78696d61746552656365697665436f756e74222c224d513d3d222c22222c66616c73655d5d7d', '\x626164');
INSERT INTO public.weir_seen VALUES (551632576522376122, '\x69642d70616964', 1798230652523);
INSERT INTO public.weir_seen VALUES (551632576522376122, '\x69642d626164', 1798230652556);
INSERT INTO public.weir_segments VALUES (2551097490588007713, 0, 0, 6, 8, '\x00000000000000000000000000000000000000000000000000000000000000000000000000000000', 12, 1);
INSERT INTO public.weir_segments VALUES (2615168934325142287, 0, 0, 1, 2, '\x0000000000000002000000000000000865840ebe584c67840406273b8d80e56125e5be8d405aca91', NULL, 1);
SELECT pg_catalog.setval('public.effects_id_seq', 15, true);
SELECT pg_catalog.setval('public.events_id_seq', 12, true);
ALTER TABLE ONLY public.effects
    ADD CONSTRAINT effects_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.events
    ADD CONSTRAINT events_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.faults
    ADD CONSTRAINT faults_pkey PRIMARY KEY (body);
ALTER TABLE ONLY public.weir_claims
    ADD CONSTRAINT weir_claims_pkey PRIMARY KEY (consumer, segment);
ALTER TABLE ONLY public.weir_consumers
    ADD CONSTRAINT weir_consumers_pkey PRIMARY KEY (consumer);
ALTER TABLE ONLY public.weir_head_starts
    ADD CONSTRAINT weir_head_starts_pkey PRIMARY KEY (consumer, segment, mask);
ALTER TABLE ONLY public.weir_letters
    ADD CONSTRAINT weir_letters_consumer_id_key UNIQUE (consumer, id);
ALTER TABLE ONLY public.weir_letters
    ADD CONSTRAINT weir_letters_pkey PRIMARY KEY (consumer, number);
ALTER TABLE ONLY public.weir_members
    ADD CONSTRAINT weir_members_pkey PRIMARY KEY (consumer, owner);
ALTER TABLE ONLY public.weir_seen
    ADD CONSTRAINT weir_seen_pkey PRIMARY KEY (consumer, id);
ALTER TABLE ONLY public.weir_segments
    ADD CONSTRAINT weir_segments_pkey PRIMARY KEY (consumer, segment);
CREATE INDEX weir_letters_by_key ON public.weir_letters USING btree (consumer, key_hash, number);
CREATE INDEX weir_seen_by_age ON public.weir_seen USING btree (consumer, seen_at);
