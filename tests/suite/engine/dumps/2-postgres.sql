CREATE TABLE public.onceflow_actions (
    workflow text NOT NULL COLLATE pg_catalog."C",
    document text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    detail text NOT NULL,
    who text NOT NULL,
    why text NOT NULL,
    result text NOT NULL,
    at_micros bigint NOT NULL
);
CREATE TABLE public.onceflow_delivered (
    workflow text NOT NULL COLLATE pg_catalog."C",
    document text NOT NULL COLLATE pg_catalog."C",
    effect_id uuid NOT NULL,
    outbox_id bigint NOT NULL,
    effect text NOT NULL,
    fate text NOT NULL COLLATE pg_catalog."C",
    emitted_micros bigint NOT NULL,
    at_micros bigint NOT NULL,
    failures bigint DEFAULT 0 NOT NULL,
    error text
);
CREATE TABLE public.onceflow_due (
    queue text NOT NULL COLLATE pg_catalog."C",
    document text NOT NULL COLLATE pg_catalog."C",
    due_micros bigint NOT NULL,
    pending bigint NOT NULL,
    payload text NOT NULL,
    claim bigint NOT NULL,
    failures bigint NOT NULL,
    panics bigint NOT NULL,
    passes bigint NOT NULL,
    error text NOT NULL,
    at_micros bigint NOT NULL,
    first_try_micros bigint DEFAULT 0 NOT NULL
);
CREATE TABLE public.onceflow_history (
    id bigint NOT NULL,
    workflow text NOT NULL COLLATE pg_catalog."C",
    document text NOT NULL COLLATE pg_catalog."C",
    cause text NOT NULL COLLATE pg_catalog."C",
    event text NOT NULL COLLATE pg_catalog."C",
    occurrence bytea NOT NULL,
    from_state text NOT NULL COLLATE pg_catalog."C",
    to_state text NOT NULL COLLATE pg_catalog."C",
    data text NOT NULL,
    metadata text NOT NULL,
    at_micros bigint NOT NULL,
    links text
);
CREATE SEQUENCE public.onceflow_history_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.onceflow_history_id_seq OWNED BY public.onceflow_history.id;
CREATE TABLE public.onceflow_leases (
    kind text NOT NULL COLLATE pg_catalog."C",
    scope bytea NOT NULL,
    name bytea NOT NULL,
    owner text NOT NULL COLLATE pg_catalog."C",
    expires_micros bigint NOT NULL
);
CREATE TABLE public.onceflow_migrations (
    version character varying NOT NULL,
    applied_at bigint NOT NULL
);
CREATE TABLE public.onceflow_occurrences (
    workflow text NOT NULL COLLATE pg_catalog."C",
    document text NOT NULL COLLATE pg_catalog."C",
    occurrence bytea NOT NULL,
    outcome text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.onceflow_outbox (
    id bigint NOT NULL,
    workflow text NOT NULL COLLATE pg_catalog."C",
    document text NOT NULL COLLATE pg_catalog."C",
    effect_id uuid NOT NULL,
    effect text NOT NULL,
    delivery text NOT NULL COLLATE pg_catalog."C",
    at_micros bigint NOT NULL
);
CREATE SEQUENCE public.onceflow_outbox_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.onceflow_outbox_id_seq OWNED BY public.onceflow_outbox.id;
CREATE TABLE public.onceflow_parked (
    workflow text NOT NULL COLLATE pg_catalog."C",
    document text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    place bigint NOT NULL,
    event text NOT NULL COLLATE pg_catalog."C",
    occurrence bytea NOT NULL,
    request text NOT NULL,
    data text NOT NULL,
    metadata text NOT NULL,
    judged_in text NOT NULL COLLATE pg_catalog."C",
    deadline_micros bigint NOT NULL,
    at_micros bigint NOT NULL
);
CREATE TABLE public.onceflow_receipts (
    source bytea NOT NULL,
    seq bytea NOT NULL,
    fingerprint bytea NOT NULL,
    result text NOT NULL,
    body bytea NOT NULL,
    at_micros bigint NOT NULL,
    documents text
);
CREATE TABLE public.onceflow_refusals (
    workflow text NOT NULL COLLATE pg_catalog."C",
    document text NOT NULL COLLATE pg_catalog."C",
    event text NOT NULL COLLATE pg_catalog."C",
    reason text NOT NULL,
    state text NOT NULL COLLATE pg_catalog."C",
    data text NOT NULL,
    metadata text NOT NULL,
    at_micros bigint NOT NULL
);
CREATE TABLE public.onceflow_summaries (
    workflow text NOT NULL COLLATE pg_catalog."C",
    document text NOT NULL COLLATE pg_catalog."C",
    highest_sequence bigint NOT NULL,
    edges text NOT NULL,
    forgotten_micros bigint NOT NULL
);
CREATE TABLE public.onceflow_unsettled (
    id bigint NOT NULL,
    workflow text NOT NULL COLLATE pg_catalog."C",
    document text NOT NULL COLLATE pg_catalog."C",
    event text NOT NULL COLLATE pg_catalog."C",
    occurrence bytea NOT NULL,
    why text NOT NULL COLLATE pg_catalog."C",
    data text NOT NULL,
    metadata text NOT NULL,
    at_micros bigint NOT NULL,
    resolved_micros bigint NOT NULL,
    resolution text NOT NULL
);
CREATE SEQUENCE public.onceflow_unsettled_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.onceflow_unsettled_id_seq OWNED BY public.onceflow_unsettled.id;
CREATE TABLE public.onceflow_untimely (
    workflow text NOT NULL COLLATE pg_catalog."C",
    document text NOT NULL COLLATE pg_catalog."C",
    event text NOT NULL COLLATE pg_catalog."C",
    occurrence bytea NOT NULL,
    outcome text NOT NULL COLLATE pg_catalog."C",
    uncertain bigint NOT NULL,
    state text NOT NULL COLLATE pg_catalog."C",
    data text NOT NULL,
    metadata text NOT NULL,
    at_micros bigint NOT NULL,
    reason text DEFAULT ''::text NOT NULL
);
CREATE TABLE public.orders (
    id bigint NOT NULL,
    state character varying(32) NOT NULL,
    version integer NOT NULL,
    tenant integer NOT NULL,
    deleted boolean NOT NULL,
    tag character varying,
    notes text NOT NULL,
    updated_at timestamp with time zone
);
CREATE TABLE public.payments (
    id bigint NOT NULL,
    state character varying(32) NOT NULL,
    cents bigint NOT NULL
);
ALTER TABLE ONLY public.onceflow_history ALTER COLUMN id SET DEFAULT nextval('public.onceflow_history_id_seq'::regclass);
ALTER TABLE ONLY public.onceflow_outbox ALTER COLUMN id SET DEFAULT nextval('public.onceflow_outbox_id_seq'::regclass);
ALTER TABLE ONLY public.onceflow_unsettled ALTER COLUMN id SET DEFAULT nextval('public.onceflow_unsettled_id_seq'::regclass);
INSERT INTO public.onceflow_due VALUES ('parked:order', '6', 1799218869355655, 1, '', 0, 0, 0, 0, '', 1799218869355655, 0);
INSERT INTO public.onceflow_due VALUES ('timers:order', '3', 1799220669528039, 1, '["created",[{"name":"expire","due":1799220669528039}]]', 0, 0, 0, 0, '', 1799218869528039, 0);
INSERT INTO public.onceflow_due VALUES ('effects:order', '1', 1799218869791, 1, '', 0, 0, 0, 0, '', 1799218869791006, 0);
INSERT INTO public.onceflow_due VALUES ('effects:order', '2', 1799218869914, 1, '', 0, 0, 0, 0, '', 1799218869914717, 0);
INSERT INTO public.onceflow_due VALUES ('effects:order', '4', 1799218869993, 1, '', 0, 0, 0, 0, '', 1799218869993536, 0);
INSERT INTO public.onceflow_history VALUES (3, 'order', '1', 'create', '', '\x', '', 'created', '{}', '{}', 1799218869459406, NULL);
INSERT INTO public.onceflow_history VALUES (4, 'order', '2', 'create', '', '\x', '', 'created', '{}', '{}', 1799218869493516, NULL);
INSERT INTO public.onceflow_history VALUES (5, 'order', '3', 'create', '', '\x', '', 'created', '{}', '{}', 1799218869528039, NULL);
INSERT INTO public.onceflow_history VALUES (6, 'order', '4', 'create', '', '\x', '', 'created', '{}', '{}', 1799218869717725, NULL);
INSERT INTO public.onceflow_history VALUES (7, 'order', '1', 'command', 'pay', '\x39303037313939323534373430393933', 'created', 'paid', '{"payment":9007199254740993}', '{"who":"bank"}', 1799218869791006, NULL);
INSERT INTO public.onceflow_history VALUES (8, 'order', '2', 'command', 'cancel', '\x', 'created', 'cancelled', '{}', '{"who":"bank"}', 1799218869855330, NULL);
INSERT INTO public.onceflow_history VALUES (9, 'order', '4', 'force', '', '\x', 'created', 'paid', '{}', '{"who":"ops","why":"cash"}', 1799218870098927, NULL);
INSERT INTO public.onceflow_migrations VALUES ('onceflow_0001_create_tables', 1799218868);
INSERT INTO public.onceflow_migrations VALUES ('onceflow_0002_create_leases', 1799218868);
INSERT INTO public.onceflow_migrations VALUES ('onceflow_0003_settle_facts', 1799218868);
INSERT INTO public.onceflow_migrations VALUES ('onceflow_0004_operate', 1799218868);
INSERT INTO public.onceflow_occurrences VALUES ('order', '1', '\x39303037313939323534373430393933', 'applied');
INSERT INTO public.onceflow_occurrences VALUES ('order', '2', '\x37', 'too_late');
INSERT INTO public.onceflow_occurrences VALUES ('order', '4', '\x38', 'refused');
INSERT INTO public.onceflow_occurrences VALUES ('order', '4', '\x39', 'too_late');
INSERT INTO public.onceflow_outbox VALUES (1, 'order', '1', '01a2e9cd-3630-70df-a8ad-2b4a029b902e', '"Confirm"', 'at_least_once', 1799218869791006);
INSERT INTO public.onceflow_outbox VALUES (2, 'order', '2', '01a2e9cd-36aa-72c2-ad15-bce7e3d6bac4', '{"Refund":7}', 'at_least_once', 1799218869914717);
INSERT INTO public.onceflow_outbox VALUES (3, 'order', '4', '01a2e9cd-372d-757a-8f20-ac9beacc0c47', '{"Refund":8}', 'at_least_once', 1799218869993536);
INSERT INTO public.onceflow_parked VALUES ('order', '6', 'd2441483ee8c9f2b222b4dc9c099131b', 0, 'pay', '\x3130', '{"event":{"Pay":{"payment":10}},"key":["bank","early"],"owner":null,"version":null}', '{"payment":10}', '{}', '', 1799478069355655, 1799218869355655);
INSERT INTO public.onceflow_receipts VALUES ('\x776562', '\x31', '\xd4734d0110138d813b56421dfc2023f286c41af25ef3692d7a840eb602c894a7', '"1"', '\x32', 1799218869459406, NULL);
INSERT INTO public.onceflow_receipts VALUES ('\x776562', '\x32', '\xd4734d0110138d813b56421dfc2023f286c41af25ef3692d7a840eb602c894a7', '"2"', '\x32', 1799218869493516, NULL);
INSERT INTO public.onceflow_receipts VALUES ('\x776562', '\x33', '\xd4734d0110138d813b56421dfc2023f286c41af25ef3692d7a840eb602c894a7', '"3"', '\x32', 1799218869528039, NULL);
INSERT INTO public.onceflow_receipts VALUES ('\x776562', '\x34', '\xd4734d0110138d813b56421dfc2023f286c41af25ef3692d7a840eb602c894a7', '"4"', '\x32', 1799218869717725, NULL);
INSERT INTO public.onceflow_receipts VALUES ('\x62616e6b', '\x30', '\x591e2e7bbf46d09d0a03093d2280dccc949597d003193a915055e7b3754d2246', '{"outcome":"applied","from":"created","state":"paid","version":1}', '\x32', 1799218869791006, NULL);
INSERT INTO public.onceflow_receipts VALUES ('\x62616e6b', '\x31', '\x40a5c1b206b377113d10a5e6e3380d5da089288f43528dd846286041be34dbc5', '{"outcome":"applied","from":"created","state":"cancelled","version":1}', '\x32', 1799218869855330, NULL);
INSERT INTO public.onceflow_receipts VALUES ('\x62616e6b', '\x32', '\x628aea5af5ca4da5d669e502a2054cdafcd7be0f4c67485d0cc3113763a3dd76', '{"outcome":"too_late","state":"cancelled","version":1}', '\x32', 1799218869914717, NULL);
INSERT INTO public.onceflow_receipts VALUES ('\x62616e6b', '\x33', '\x591e2e7bbf46d09d0a03093d2280dccc949597d003193a915055e7b3754d2246', '{"outcome":"already_done","state":"paid","version":1}', '\x32', 1799218869951436, NULL);
INSERT INTO public.onceflow_receipts VALUES ('\x62616e6b', '\x34', '\x76375e602cd1189f5cd7614ff1522c457b86b8cfec6083944cb24d4bc6e26751', '{"outcome":"refused","state":"created","version":0,"reason":"frozen"}', '\x32', 1799218869993536, NULL);
INSERT INTO public.onceflow_receipts VALUES ('\x6f7073', '\x31', '\x4ae34ae3ab452dfe48bd68cc7ba5f84ef192c348352ed24c649ca5e000751370', '{"outcome":"applied","from":"created","state":"paid","version":1}', '\x32', 1799218870098927, NULL);
INSERT INTO public.onceflow_receipts VALUES ('\x617069', '\x6f6e6365', '\x54db96cb258ae877ef51bf2016c33c23b729c1d300c4a2c0b8028494703dcccd', '[9007199254740993]', '\x32', 1799218870264668, NULL);
INSERT INTO public.onceflow_summaries VALUES ('order', '5', -9223372036854775808, '[{"cause":"command","event":"cancel","from":"created","has_occurrence":false,"times":1,"to":"cancelled"},{"cause":"create","event":"","from":"","has_occurrence":false,"times":1,"to":"created"}]', 0);
INSERT INTO public.onceflow_unsettled VALUES (1, 'order', '4', 'pay', '\x39', 'uncertain', '{"payment":9}', '{}', 1799218870131970, 0, '');
INSERT INTO public.onceflow_untimely VALUES ('order', '2', 'pay', '\x37', 'too_late', 0, 'cancelled', '{"payment":7}', '{"who":"bank"}', 1799218869914717, '');
INSERT INTO public.onceflow_untimely VALUES ('order', '4', 'pay', '\x38', 'refused', 0, 'created', '{"payment":8}', '{"who":"bank"}', 1799218869993536, '"frozen"');
INSERT INTO public.onceflow_untimely VALUES ('order', '4', 'pay', '\x39', 'too_late', 1, 'paid', '{"payment":9}', '{}', 1799218870131970, '');
INSERT INTO public.orders VALUES (5, 'cancelled', 1, 1, false, NULL, '', '2027-01-06 07:01:09.04143+00');
INSERT INTO public.orders VALUES (3, 'created', 0, 1, false, NULL, '', '2027-01-06 07:01:09.528039+00');
INSERT INTO public.orders VALUES (1, 'paid', 1, 1, false, NULL, '', '2027-01-06 07:01:09.791006+00');
INSERT INTO public.orders VALUES (2, 'cancelled', 1, 1, false, NULL, '', '2027-01-06 07:01:09.85533+00');
INSERT INTO public.orders VALUES (4, 'paid', 1, 1, false, NULL, 'frozen', '2027-01-06 07:01:10.098927+00');
SELECT pg_catalog.setval('public.onceflow_history_id_seq', 9, true);
SELECT pg_catalog.setval('public.onceflow_outbox_id_seq', 3, true);
SELECT pg_catalog.setval('public.onceflow_unsettled_id_seq', 1, true);
ALTER TABLE ONLY public.onceflow_actions
    ADD CONSTRAINT onceflow_actions_pkey PRIMARY KEY (workflow, document, id);
ALTER TABLE ONLY public.onceflow_delivered
    ADD CONSTRAINT onceflow_delivered_pkey PRIMARY KEY (workflow, document, effect_id);
ALTER TABLE ONLY public.onceflow_due
    ADD CONSTRAINT onceflow_due_pkey PRIMARY KEY (document, queue);
ALTER TABLE ONLY public.onceflow_history
    ADD CONSTRAINT onceflow_history_pkey PRIMARY KEY (workflow, document, id);
ALTER TABLE ONLY public.onceflow_leases
    ADD CONSTRAINT onceflow_leases_pkey PRIMARY KEY (scope, kind, name);
ALTER TABLE ONLY public.onceflow_migrations
    ADD CONSTRAINT onceflow_migrations_pkey PRIMARY KEY (version);
ALTER TABLE ONLY public.onceflow_occurrences
    ADD CONSTRAINT onceflow_occurrences_pkey PRIMARY KEY (workflow, document, occurrence);
ALTER TABLE ONLY public.onceflow_outbox
    ADD CONSTRAINT onceflow_outbox_pkey PRIMARY KEY (workflow, document, id);
ALTER TABLE ONLY public.onceflow_parked
    ADD CONSTRAINT onceflow_parked_pkey PRIMARY KEY (workflow, document, id);
ALTER TABLE ONLY public.onceflow_receipts
    ADD CONSTRAINT onceflow_receipts_pkey PRIMARY KEY (source, seq);
ALTER TABLE ONLY public.onceflow_refusals
    ADD CONSTRAINT onceflow_refusals_pkey PRIMARY KEY (workflow, document, event);
ALTER TABLE ONLY public.onceflow_summaries
    ADD CONSTRAINT onceflow_summaries_pkey PRIMARY KEY (workflow, document);
ALTER TABLE ONLY public.onceflow_unsettled
    ADD CONSTRAINT onceflow_unsettled_pkey PRIMARY KEY (workflow, document, id);
ALTER TABLE ONLY public.onceflow_untimely
    ADD CONSTRAINT onceflow_untimely_pkey PRIMARY KEY (document, workflow, event, occurrence, outcome);
ALTER TABLE ONLY public.orders
    ADD CONSTRAINT orders_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.orders
    ADD CONSTRAINT orders_tag_key UNIQUE (tag);
ALTER TABLE ONLY public.payments
    ADD CONSTRAINT payments_pkey PRIMARY KEY (id);
CREATE INDEX onceflow_actions_at ON public.onceflow_actions USING btree (at_micros);
CREATE INDEX onceflow_delivered_at ON public.onceflow_delivered USING btree (at_micros);
CREATE INDEX onceflow_due_time ON public.onceflow_due USING btree (queue, due_micros) WHERE (due_micros >= 0);
CREATE INDEX onceflow_leases_expiry ON public.onceflow_leases USING btree (expires_micros) WHERE (owner <> ''::text);
CREATE INDEX onceflow_receipts_at ON public.onceflow_receipts USING btree (at_micros);
CREATE INDEX onceflow_unsettled_open ON public.onceflow_unsettled USING btree (workflow, resolved_micros, id);
CREATE INDEX onceflow_untimely_at ON public.onceflow_untimely USING btree (workflow, at_micros);
