-- token "10e31dbe9014b4a0b994b322c6033622a2f5c7134916c863"
-- refund "01a2f5ba-afdf-73bb-ac2c-31cd418e4901"
-- paid {"id":"01a2f5ba-91b1-774b-8620-d147948de4ce","state":"paid","total_cents":1000,"refunded_cents":300,"payments":[{"id":"01a2f5ba-91cb-7252-9600-147d9df6ed7b","state":"partly_refunded"}],"history":[{"event":"create","from":null,"to":"created"},{"event":"pay","from":"created","to":"paid"}]}
-- unpaid {"id":"01a2f5ba-9200-7134-a658-d8c45cc0b41b","state":"created","total_cents":1000,"refunded_cents":0,"payments":[{"id":"01a2f5ba-9241-76af-b16b-86db0fb7de38","state":"pending"}],"history":[{"event":"create","from":null,"to":"created"}]}
-- owed {"id":"01a2f5ba-926f-77a7-bafa-ed357bd2fea5","state":"cancelled","total_cents":1000,"refunded_cents":0,"payments":[{"id":"01a2f5ba-9463-720e-a987-cad1ea6512d6","state":"captured"}],"history":[{"event":"create","from":null,"to":"created"},{"event":"pay","from":"created","to":"paid"},{"event":"cancel","from":"paid","to":"cancelled"}]}
-- returning {"id":"01a2f5ba-96fb-7555-a359-5e2b5210cd06","state":"cancelled","total_cents":1000,"refunded_cents":0,"payments":[{"id":"01a2f5ba-98a1-737b-9874-a841123cfbe6","state":"captured"}],"history":[{"event":"create","from":null,"to":"created"},{"event":"pay","from":"created","to":"paid"},{"event":"cancel","from":"paid","to":"cancelled"}]}
-- charging {"id":"01a2f5ba-e0ee-73ab-bc40-206acc666d5f","state":"created","total_cents":1000,"refunded_cents":0,"payments":[{"id":"01a2f5ba-e397-7072-8f76-e31247df6719","state":"pending"}],"history":[{"event":"create","from":null,"to":"created"}]}
CREATE TABLE public.customers (
    id uuid NOT NULL,
    token_hash character varying(64) NOT NULL
);
CREATE TABLE public.messages (
    id uuid NOT NULL,
    order_id uuid NOT NULL,
    text text NOT NULL
);
CREATE TABLE public.onceflow_delivered (
    workflow text NOT NULL COLLATE pg_catalog."C",
    document text NOT NULL COLLATE pg_catalog."C",
    effect_id uuid NOT NULL,
    outbox_id bigint NOT NULL,
    effect text NOT NULL,
    fate text NOT NULL COLLATE pg_catalog."C",
    emitted_micros bigint NOT NULL,
    at_micros bigint NOT NULL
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
    at_micros bigint NOT NULL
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
    at_micros bigint NOT NULL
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
CREATE TABLE public.onceflow_receipts (
    source bytea NOT NULL,
    seq bytea NOT NULL,
    fingerprint bytea NOT NULL,
    result text NOT NULL,
    body bytea NOT NULL,
    at_micros bigint NOT NULL
);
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
    at_micros bigint NOT NULL
);
CREATE TABLE public.orders (
    id uuid NOT NULL,
    state character varying(32) NOT NULL,
    customer_id uuid NOT NULL,
    product_id character varying(255) NOT NULL,
    quantity bigint NOT NULL,
    total_cents bigint NOT NULL,
    payment_id uuid
);
CREATE TABLE public.payments (
    id uuid NOT NULL,
    state character varying(32) NOT NULL,
    order_id uuid NOT NULL,
    amount_cents bigint NOT NULL,
    refundable_cents bigint DEFAULT 0 NOT NULL,
    refunded_cents bigint DEFAULT 0 NOT NULL
);
CREATE TABLE public.products (
    id character varying(255) NOT NULL,
    sku character varying(255) NOT NULL,
    price_cents bigint NOT NULL,
    stock bigint NOT NULL,
    supplied bigint NOT NULL
);
CREATE TABLE public.refunds (
    id uuid NOT NULL,
    state character varying(32) NOT NULL,
    payment_id uuid NOT NULL,
    amount_cents bigint NOT NULL
);
CREATE TABLE public.seaql_migrations (
    version character varying NOT NULL,
    applied_at bigint NOT NULL
);
ALTER TABLE ONLY public.onceflow_history ALTER COLUMN id SET DEFAULT nextval('public.onceflow_history_id_seq'::regclass);
ALTER TABLE ONLY public.onceflow_outbox ALTER COLUMN id SET DEFAULT nextval('public.onceflow_outbox_id_seq'::regclass);
INSERT INTO public.customers VALUES ('01a2f5ba-8fd9-74b9-a512-fa2fe8d3dbc8', '86221774737f0a37d4e3fbe4d03be16ab873a41d2b5dd06a14ca5fc22fab82c8');
INSERT INTO public.messages VALUES ('01a2f5ba-a8a8-714f-883b-af517d226d06', '01a2f5ba-91b1-774b-8620-d147948de4ce', 'Thank you. We have your payment.');
INSERT INTO public.messages VALUES ('01a2f5ba-aaeb-7336-96f1-3c8e3df52b37', '01a2f5ba-926f-77a7-bafa-ed357bd2fea5', 'Thank you. We have your payment.');
INSERT INTO public.messages VALUES ('01a2f5ba-ae0b-7667-9a1e-6c55172d0978', '01a2f5ba-96fb-7555-a359-5e2b5210cd06', 'Thank you. We have your payment.');
INSERT INTO public.messages VALUES ('01a2f5ba-c65f-765c-8f38-b50d0b074a34', '01a2f5ba-926f-77a7-bafa-ed357bd2fea5', 'Your order is cancelled.');
INSERT INTO public.messages VALUES ('01a2f5ba-dd03-71b6-812e-87699a81b1b3', '01a2f5ba-96fb-7555-a359-5e2b5210cd06', 'Your order is cancelled.');
INSERT INTO public.onceflow_delivered VALUES ('payment', '01a2f5ba-91cb-7252-9600-147d9df6ed7b', '01a2f5ba-91d1-7284-9301-455d49b14a6f', 1, '{"Charge":{"cents":1000}}', 'delivered', 1799418974670603, 1799418974701523);
INSERT INTO public.onceflow_delivered VALUES ('payment', '01a2f5ba-9241-76af-b16b-86db0fb7de38', '01a2f5ba-9253-709f-b3c4-93c10b195d30', 2, '{"Charge":{"cents":1000}}', 'delivered', 1799418974803267, 1799418975084369);
INSERT INTO public.onceflow_delivered VALUES ('payment', '01a2f5ba-9463-720e-a987-cad1ea6512d6', '01a2f5ba-94ec-70ec-ac1d-e3185f5b76c4', 3, '{"Charge":{"cents":1000}}', 'delivered', 1799418975467942, 1799418976302766);
INSERT INTO public.onceflow_delivered VALUES ('payment', '01a2f5ba-98a1-737b-9874-a841123cfbe6', '01a2f5ba-98af-7226-b137-96502712b2c6', 4, '{"Charge":{"cents":1000}}', 'delivered', 1799418976428948, 1799418976643362);
INSERT INTO public.onceflow_delivered VALUES ('order', '01a2f5ba-91b1-774b-8620-d147948de4ce', '01a2f5ba-a8a8-714f-883b-af517d226d06', 5, '{"Tell":{"text":"Thank you. We have your payment."}}', 'delivered', 1799418980510587, 1799418980882968);
INSERT INTO public.onceflow_delivered VALUES ('order', '01a2f5ba-926f-77a7-bafa-ed357bd2fea5', '01a2f5ba-aaeb-7336-96f1-3c8e3df52b37', 6, '{"Tell":{"text":"Thank you. We have your payment."}}', 'delivered', 1799418980955210, 1799418981819161);
INSERT INTO public.onceflow_delivered VALUES ('order', '01a2f5ba-96fb-7555-a359-5e2b5210cd06', '01a2f5ba-ae0b-7667-9a1e-6c55172d0978', 7, '{"Tell":{"text":"Thank you. We have your payment."}}', 'delivered', 1799418981744133, 1799418982368593);
INSERT INTO public.onceflow_delivered VALUES ('refund', '01a2f5ba-afdf-73bb-ac2c-31cd418e4901', '01a2f5ba-b2fb-77f0-b195-7870beb34210', 8, '{"Send":{"payment_id":"01a2f5ba-91cb-7252-9600-147d9df6ed7b","cents":300}}', 'delivered', 1799418983123243, 1799418984236116);
INSERT INTO public.onceflow_delivered VALUES ('order', '01a2f5ba-926f-77a7-bafa-ed357bd2fea5', '01a2f5ba-c65f-765c-8f38-b50d0b074a34', 9, '{"Tell":{"text":"Your order is cancelled."}}', 'delivered', 1799418987882436, 1799418988543021);
INSERT INTO public.onceflow_delivered VALUES ('refund', '01a2f5ba-c697-7335-ae9a-7150b4c88ccb', '01a2f5ba-c7cc-73f3-ba05-c79eecf571d8', 10, '{"Send":{"payment_id":"01a2f5ba-9463-720e-a987-cad1ea6512d6","cents":1000}}', 'delivered', 1799418988491835, 1799418988573044);
INSERT INTO public.onceflow_delivered VALUES ('order', '01a2f5ba-96fb-7555-a359-5e2b5210cd06', '01a2f5ba-dd03-71b6-812e-87699a81b1b3', 11, '{"Tell":{"text":"Your order is cancelled."}}', 'delivered', 1799418993919386, 1799418995246530);
INSERT INTO public.onceflow_due VALUES ('timers:order', '01a2f5ba-9200-7134-a658-d8c45cc0b41b', 1799420774720798, 1, '["created","expire"]', 0, 0, 0, 0, '', 1799418974720798);
INSERT INTO public.onceflow_due VALUES ('timers:payment', '01a2f5ba-9241-76af-b16b-86db0fb7de38', 1799419274786402, 1, '["pending","poll"]', 0, 0, 0, 0, '', 1799418974786402);
INSERT INTO public.onceflow_due VALUES ('timers:order', '01a2f5ba-e0ee-73ab-bc40-206acc666d5f', 1799420794927249, 1, '["created","expire"]', 0, 0, 0, 0, '', 1799418994927249);
INSERT INTO public.onceflow_due VALUES ('timers:payment', '01a2f5ba-e397-7072-8f76-e31247df6719', 1799419295607592, 1, '["pending","poll"]', 0, 0, 0, 0, '', 1799418995607592);
INSERT INTO public.onceflow_due VALUES ('effects:payment', '01a2f5ba-e397-7072-8f76-e31247df6719', 1799419001856996, 1, '', 0, 2, 0, 0, 'error sending request', 1799418995863366);
INSERT INTO public.onceflow_due VALUES ('effects:refund', '01a2f5ba-dd61-7663-b92a-edad3fafdae4', 1799419005238794, 1, '', 0, 3, 0, 0, 'error sending request', 1799418994288205);
INSERT INTO public.onceflow_history VALUES (1, 'order', '01a2f5ba-91b1-774b-8620-d147948de4ce', 'create', '', '\x', '', 'created', '{}', '{"request_id":"5e4fb7dc-938b-4caa-a437-82f8ddee497c"}', 1799418974641510);
INSERT INTO public.onceflow_history VALUES (2, 'payment', '01a2f5ba-91cb-7252-9600-147d9df6ed7b', 'create', '', '\x', '', 'pending', '{}', '{"request_id":"4ef43e3b-9084-431a-bd69-82d21f6cde47"}', 1799418974667681);
INSERT INTO public.onceflow_history VALUES (3, 'order', '01a2f5ba-9200-7134-a658-d8c45cc0b41b', 'create', '', '\x', '', 'created', '{}', '{"request_id":"9f3d3d25-19be-4fc7-b79a-5cf0d471222b"}', 1799418974720798);
INSERT INTO public.onceflow_history VALUES (4, 'payment', '01a2f5ba-9241-76af-b16b-86db0fb7de38', 'create', '', '\x', '', 'pending', '{}', '{"request_id":"f4da8922-aa19-4e6b-90d5-85b0c20df2a1"}', 1799418974786402);
INSERT INTO public.onceflow_history VALUES (5, 'order', '01a2f5ba-926f-77a7-bafa-ed357bd2fea5', 'create', '', '\x', '', 'created', '{}', '{"request_id":"3d767932-29fa-414c-b866-a3a4bcb1f104"}', 1799418974831954);
INSERT INTO public.onceflow_history VALUES (6, 'payment', '01a2f5ba-9463-720e-a987-cad1ea6512d6', 'create', '', '\x', '', 'pending', '{}', '{"request_id":"f92823a2-2db1-41b6-8a77-b19083b8dc47"}', 1799418975332034);
INSERT INTO public.onceflow_history VALUES (7, 'order', '01a2f5ba-96fb-7555-a359-5e2b5210cd06', 'create', '', '\x', '', 'created', '{}', '{"request_id":"4ac71db7-548b-437e-b7e3-efbe7efcc3aa"}', 1799418975995326);
INSERT INTO public.onceflow_history VALUES (8, 'payment', '01a2f5ba-98a1-737b-9874-a841123cfbe6', 'create', '', '\x', '', 'pending', '{}', '{"request_id":"ccd72927-362b-4b28-a997-9475eddc60ce"}', 1799418976418119);
INSERT INTO public.onceflow_history VALUES (9, 'payment', '01a2f5ba-91cb-7252-9600-147d9df6ed7b', 'command', 'capture', '\x', 'pending', 'captured', '{}', '{"request_id":"48207e0e-571a-478c-8ed8-d974f4cc584a"}', 1799418980505830);
INSERT INTO public.onceflow_history VALUES (10, 'order', '01a2f5ba-91b1-774b-8620-d147948de4ce', 'command', 'pay', '\x30316132663562612d393163622d373235322d393630302d313437643964663665643762', 'created', 'paid', '{"payment_id":"01a2f5ba-91cb-7252-9600-147d9df6ed7b"}', '{"request_id":"48207e0e-571a-478c-8ed8-d974f4cc584a"}', 1799418980510587);
INSERT INTO public.onceflow_history VALUES (11, 'payment', '01a2f5ba-9463-720e-a987-cad1ea6512d6', 'command', 'capture', '\x', 'pending', 'captured', '{}', '{"request_id":"c8529054-bc3c-438f-b19c-be28d4b44988"}', 1799418980851302);
INSERT INTO public.onceflow_history VALUES (12, 'order', '01a2f5ba-926f-77a7-bafa-ed357bd2fea5', 'command', 'pay', '\x30316132663562612d393436332d373230652d613938372d636164316561363531326436', 'created', 'paid', '{"payment_id":"01a2f5ba-9463-720e-a987-cad1ea6512d6"}', '{"request_id":"c8529054-bc3c-438f-b19c-be28d4b44988"}', 1799418980955210);
INSERT INTO public.onceflow_history VALUES (13, 'payment', '01a2f5ba-98a1-737b-9874-a841123cfbe6', 'command', 'capture', '\x', 'pending', 'captured', '{}', '{"request_id":"6477620d-8331-48ea-8b71-f01d8fe82c3e"}', 1799418981499809);
INSERT INTO public.onceflow_history VALUES (14, 'order', '01a2f5ba-96fb-7555-a359-5e2b5210cd06', 'command', 'pay', '\x30316132663562612d393861312d373337622d393837342d613834313132336366626536', 'created', 'paid', '{"payment_id":"01a2f5ba-98a1-737b-9874-a841123cfbe6"}', '{"request_id":"6477620d-8331-48ea-8b71-f01d8fe82c3e"}', 1799418981744133);
INSERT INTO public.onceflow_history VALUES (15, 'payment', '01a2f5ba-91cb-7252-9600-147d9df6ed7b', 'command', 'refund', '\x61736b65643a30316132663562612d616664662d373362622d616332632d333163643431386534393031', 'captured', 'captured', '{"cents":300,"refund_id":"01a2f5ba-afdf-73bb-ac2c-31cd418e4901"}', '{"request_id":"8640159c-cdad-4117-b7d2-b7afd60db076","who":"staff"}', 1799418982789040);
INSERT INTO public.onceflow_history VALUES (16, 'refund', '01a2f5ba-afdf-73bb-ac2c-31cd418e4901', 'create', '', '\x', '', 'requested', '{}', '{"request_id":"8640159c-cdad-4117-b7d2-b7afd60db076","who":"staff"}', 1799418982997856);
INSERT INTO public.onceflow_history VALUES (17, 'refund', '01a2f5ba-afdf-73bb-ac2c-31cd418e4901', 'command', 'succeed', '\x', 'requested', 'succeeded', '{}', '{}', 1799418983743172);
INSERT INTO public.onceflow_history VALUES (18, 'payment', '01a2f5ba-91cb-7252-9600-147d9df6ed7b', 'command', 'refund_succeeded', '\x656e6465643a30316132663562612d616664662d373362622d616332632d333163643431386534393031', 'captured', 'partly_refunded', '{"cents":300,"refund_id":"01a2f5ba-afdf-73bb-ac2c-31cd418e4901"}', '{}', 1799418983827889);
INSERT INTO public.onceflow_history VALUES (19, 'order', '01a2f5ba-926f-77a7-bafa-ed357bd2fea5', 'command', 'cancel', '\x', 'paid', 'cancelled', '{}', '{"request_id":"ae71688a-6060-4c49-bc21-c95e558ceaa7","who":"customer:01a2f5ba-8fd9-74b9-a512-fa2fe8d3dbc8"}', 1799418987882436);
INSERT INTO public.onceflow_history VALUES (20, 'payment', '01a2f5ba-9463-720e-a987-cad1ea6512d6', 'command', 'refund', '\x61736b65643a30316132663562612d633639372d373333352d616539612d373135306234633838636362', 'captured', 'captured', '{"refund_id":"01a2f5ba-c697-7335-ae9a-7150b4c88ccb"}', '{"request_id":"ae71688a-6060-4c49-bc21-c95e558ceaa7","who":"customer:01a2f5ba-8fd9-74b9-a512-fa2fe8d3dbc8"}', 1799418988354379);
INSERT INTO public.onceflow_history VALUES (21, 'refund', '01a2f5ba-c697-7335-ae9a-7150b4c88ccb', 'create', '', '\x', '', 'requested', '{}', '{"request_id":"ae71688a-6060-4c49-bc21-c95e558ceaa7","who":"customer:01a2f5ba-8fd9-74b9-a512-fa2fe8d3dbc8"}', 1799418988480614);
INSERT INTO public.onceflow_history VALUES (22, 'refund', '01a2f5ba-c697-7335-ae9a-7150b4c88ccb', 'command', 'fail', '\x', 'requested', 'failed', '{}', '{}', 1799418988551375);
INSERT INTO public.onceflow_history VALUES (23, 'payment', '01a2f5ba-9463-720e-a987-cad1ea6512d6', 'command', 'refund_failed', '\x656e6465643a30316132663562612d633639372d373333352d616539612d373135306234633838636362', 'captured', 'captured', '{"cents":1000,"refund_id":"01a2f5ba-c697-7335-ae9a-7150b4c88ccb"}', '{}', 1799418988564872);
INSERT INTO public.onceflow_history VALUES (24, 'order', '01a2f5ba-96fb-7555-a359-5e2b5210cd06', 'command', 'cancel', '\x', 'paid', 'cancelled', '{}', '{"request_id":"9ec95a40-1126-4228-9fda-ea26eeffa668","who":"customer:01a2f5ba-8fd9-74b9-a512-fa2fe8d3dbc8"}', 1799418993919386);
INSERT INTO public.onceflow_history VALUES (25, 'payment', '01a2f5ba-98a1-737b-9874-a841123cfbe6', 'command', 'refund', '\x61736b65643a30316132663562612d646436312d373636332d623932612d656461643366616664616534', 'captured', 'captured', '{"refund_id":"01a2f5ba-dd61-7663-b92a-edad3fafdae4"}', '{"request_id":"9ec95a40-1126-4228-9fda-ea26eeffa668","who":"customer:01a2f5ba-8fd9-74b9-a512-fa2fe8d3dbc8"}', 1799418994018476);
INSERT INTO public.onceflow_history VALUES (26, 'refund', '01a2f5ba-dd61-7663-b92a-edad3fafdae4', 'create', '', '\x', '', 'requested', '{}', '{"request_id":"9ec95a40-1126-4228-9fda-ea26eeffa668","who":"customer:01a2f5ba-8fd9-74b9-a512-fa2fe8d3dbc8"}', 1799418994163810);
INSERT INTO public.onceflow_history VALUES (27, 'order', '01a2f5ba-e0ee-73ab-bc40-206acc666d5f', 'create', '', '\x', '', 'created', '{}', '{"request_id":"36913314-3ab0-42ba-b74d-3f2cbd6f4c49"}', 1799418994927249);
INSERT INTO public.onceflow_history VALUES (28, 'payment', '01a2f5ba-e397-7072-8f76-e31247df6719', 'create', '', '\x', '', 'pending', '{}', '{"request_id":"bbbf963c-53d6-400a-b508-fe7371e8ed3f"}', 1799418995607592);
INSERT INTO public.onceflow_occurrences VALUES ('order', '01a2f5ba-91b1-774b-8620-d147948de4ce', '\x30316132663562612d393163622d373235322d393630302d313437643964663665643762', 'applied');
INSERT INTO public.onceflow_occurrences VALUES ('order', '01a2f5ba-926f-77a7-bafa-ed357bd2fea5', '\x30316132663562612d393436332d373230652d613938372d636164316561363531326436', 'applied');
INSERT INTO public.onceflow_occurrences VALUES ('order', '01a2f5ba-96fb-7555-a359-5e2b5210cd06', '\x30316132663562612d393861312d373337622d393837342d613834313132336366626536', 'applied');
INSERT INTO public.onceflow_occurrences VALUES ('payment', '01a2f5ba-91cb-7252-9600-147d9df6ed7b', '\x61736b65643a30316132663562612d616664662d373362622d616332632d333163643431386534393031', 'applied');
INSERT INTO public.onceflow_occurrences VALUES ('payment', '01a2f5ba-91cb-7252-9600-147d9df6ed7b', '\x656e6465643a30316132663562612d616664662d373362622d616332632d333163643431386534393031', 'applied');
INSERT INTO public.onceflow_occurrences VALUES ('payment', '01a2f5ba-9463-720e-a987-cad1ea6512d6', '\x61736b65643a30316132663562612d633639372d373333352d616539612d373135306234633838636362', 'applied');
INSERT INTO public.onceflow_occurrences VALUES ('payment', '01a2f5ba-9463-720e-a987-cad1ea6512d6', '\x656e6465643a30316132663562612d633639372d373333352d616539612d373135306234633838636362', 'applied');
INSERT INTO public.onceflow_occurrences VALUES ('payment', '01a2f5ba-98a1-737b-9874-a841123cfbe6', '\x61736b65643a30316132663562612d646436312d373636332d623932612d656461643366616664616534', 'applied');
INSERT INTO public.onceflow_outbox VALUES (12, 'refund', '01a2f5ba-dd61-7663-b92a-edad3fafdae4', '01a2f5ba-de76-7444-b9e2-ec6255f8a65f', '{"Send":{"payment_id":"01a2f5ba-98a1-737b-9874-a841123cfbe6","cents":1000}}', 'at_least_once', 1799418994288205);
INSERT INTO public.onceflow_outbox VALUES (13, 'payment', '01a2f5ba-e397-7072-8f76-e31247df6719', '01a2f5ba-e49e-7447-992d-45cb7ada1480', '{"Charge":{"cents":1000}}', 'at_least_once', 1799418995863366);
INSERT INTO public.onceflow_receipts VALUES ('\x687474703a39633131373365633662663463366539336638626236393261626638653733313362323263336536373133666437363533363665616533386437363835336630', '\x706c6163652d70616964', '\x6be06de0b380e80f2176e2557c400f846f4f59e5ce6f8c0543b3f168c92b834d', '{"status":201,"headers":[["content-type","application/json"]]}', '\x7b226964223a2230316132663562612d393162312d373734622d383632302d643134373934386465346365222c227374617465223a2263726561746564222c22746f74616c5f63656e7473223a313030302c22726566756e6465645f63656e7473223a302c227061796d656e7473223a5b5d2c22686973746f7279223a5b7b226576656e74223a22637265617465222c2266726f6d223a6e756c6c2c22746f223a2263726561746564227d5d7d', 1799418974638487);
INSERT INTO public.onceflow_receipts VALUES ('\x687474703a39633131373365633662663463366539336638626236393261626638653733313362323263336536373133666437363533363665616533386437363835336630', '\x7061792d70616964', '\x7031faa7ee505324a05747051ab006b85b92e4ae35d9d99cdc0b94ed7e2ab7c8', '{"status":202,"headers":[["content-type","application/json"]]}', '\x7b226964223a2230316132663562612d393163622d373235322d393630302d313437643964663665643762227d', 1799418974659671);
INSERT INTO public.onceflow_receipts VALUES ('\x687474703a39633131373365633662663463366539336638626236393261626638653733313362323263336536373133666437363533363665616533386437363835336630', '\x706c6163652d756e70616964', '\x6be06de0b380e80f2176e2557c400f846f4f59e5ce6f8c0543b3f168c92b834d', '{"status":201,"headers":[["content-type","application/json"]]}', '\x7b226964223a2230316132663562612d393230302d373133342d613635382d643863343563633062343162222c227374617465223a2263726561746564222c22746f74616c5f63656e7473223a313030302c22726566756e6465645f63656e7473223a302c227061796d656e7473223a5b5d2c22686973746f7279223a5b7b226576656e74223a22637265617465222c2266726f6d223a6e756c6c2c22746f223a2263726561746564227d5d7d', 1799418974701445);
INSERT INTO public.onceflow_receipts VALUES ('\x687474703a39633131373365633662663463366539336638626236393261626638653733313362323263336536373133666437363533363665616533386437363835336630', '\x7061792d756e70616964', '\xd4347c4695ad87e02a56a3ef5d92b02e4eb949ee6f8266bbd468f02f96d8a7a1', '{"status":202,"headers":[["content-type","application/json"]]}', '\x7b226964223a2230316132663562612d393234312d373661662d623136622d383664623066623764653338227d', 1799418974779237);
INSERT INTO public.onceflow_receipts VALUES ('\x687474703a39633131373365633662663463366539336638626236393261626638653733313362323263336536373133666437363533363665616533386437363835336630', '\x706c6163652d6f776564', '\x6be06de0b380e80f2176e2557c400f846f4f59e5ce6f8c0543b3f168c92b834d', '{"status":201,"headers":[["content-type","application/json"]]}', '\x7b226964223a2230316132663562612d393236662d373761372d626166612d656433353762643266656135222c227374617465223a2263726561746564222c22746f74616c5f63656e7473223a313030302c22726566756e6465645f63656e7473223a302c227061796d656e7473223a5b5d2c22686973746f7279223a5b7b226576656e74223a22637265617465222c2266726f6d223a6e756c6c2c22746f223a2263726561746564227d5d7d', 1799418974830232);
INSERT INTO public.onceflow_receipts VALUES ('\x687474703a39633131373365633662663463366539336638626236393261626638653733313362323263336536373133666437363533363665616533386437363835336630', '\x7061792d6f776564', '\x91699fc17aecd4b7dc66fa2b88128970da329844cadbf301cdb84710f4d0ed4d', '{"status":202,"headers":[["content-type","application/json"]]}', '\x7b226964223a2230316132663562612d393436332d373230652d613938372d636164316561363531326436227d', 1799418975232341);
INSERT INTO public.onceflow_receipts VALUES ('\x687474703a39633131373365633662663463366539336638626236393261626638653733313362323263336536373133666437363533363665616533386437363835336630', '\x706c6163652d72657475726e696e67', '\x6be06de0b380e80f2176e2557c400f846f4f59e5ce6f8c0543b3f168c92b834d', '{"status":201,"headers":[["content-type","application/json"]]}', '\x7b226964223a2230316132663562612d393666622d373535352d613335392d356532623532313063643036222c227374617465223a2263726561746564222c22746f74616c5f63656e7473223a313030302c22726566756e6465645f63656e7473223a302c227061796d656e7473223a5b5d2c22686973746f7279223a5b7b226576656e74223a22637265617465222c2266726f6d223a6e756c6c2c22746f223a2263726561746564227d5d7d', 1799418975951245);
INSERT INTO public.onceflow_receipts VALUES ('\x687474703a39633131373365633662663463366539336638626236393261626638653733313362323263336536373133666437363533363665616533386437363835336630', '\x7061792d72657475726e696e67', '\x5f6f2b68b14946f8fc322cdbc3f20637f8070be7d4dd87b2f9e94e2083716aa5', '{"status":202,"headers":[["content-type","application/json"]]}', '\x7b226964223a2230316132663562612d393861312d373337622d393837342d613834313132336366626536227d', 1799418976416910);
INSERT INTO public.onceflow_receipts VALUES ('\x70726f7669646572', '\x6d73675f70616964', '\xd27ef4a18f48f0cfc7fb4e20e132d9f9eaddc024d790ec80a0c34db14b2e559a', '{"outcome":"applied","from":"pending","state":"captured"}', '\x', 1799418980505830);
INSERT INTO public.onceflow_receipts VALUES ('\x70726f7669646572', '\x6d73675f6f776564', '\x330313f1fa15247b96f57e3bd38e1f1047038db1aed6d87a1b3797012f41b106', '{"outcome":"applied","from":"pending","state":"captured"}', '\x', 1799418980851302);
INSERT INTO public.onceflow_receipts VALUES ('\x70726f7669646572', '\x6d73675f72657475726e696e67', '\x389101bfa08b64f95e3c7a2392e70c4a2943a234cf1b8411923ee42fe65ee59f', '{"outcome":"applied","from":"pending","state":"captured"}', '\x', 1799418981499809);
INSERT INTO public.onceflow_receipts VALUES ('\x687474703a31353632323036353433646137363431323363323162643532343637346630613861616634396338613839373434633937333532666536373766376534303036', '\x726566756e64', '\xfd9a52445374bf60c6a86c98b67d83fa54df9b98f04ff84e55a0f168a0f2736d', '{"status":202,"headers":[["content-type","application/json"]]}', '\x7b226964223a2230316132663562612d616664662d373362622d616332632d333163643431386534393031227d', 1799418982367396);
INSERT INTO public.onceflow_receipts VALUES ('\x687474703a39633131373365633662663463366539336638626236393261626638653733313362323263336536373133666437363533363665616533386437363835336630', '\x63616e63656c2d6f776564', '\x8aaed19f12d4e39c18d0e78c668af9166354dffcefc06722c15b54c19b348c71', '{"status":200,"headers":[["content-type","application/json"]]}', '\x7b226964223a2230316132663562612d393236662d373761372d626166612d656433353762643266656135222c227374617465223a2263616e63656c6c6564222c22746f74616c5f63656e7473223a313030302c22726566756e6465645f63656e7473223a302c227061796d656e7473223a5b7b226964223a2230316132663562612d393436332d373230652d613938372d636164316561363531326436222c227374617465223a226361707475726564227d5d2c22686973746f7279223a5b7b226576656e74223a22637265617465222c2266726f6d223a6e756c6c2c22746f223a2263726561746564227d2c7b226576656e74223a22706179222c2266726f6d223a2263726561746564222c22746f223a2270616964227d2c7b226576656e74223a2263616e63656c222c2266726f6d223a2270616964222c22746f223a2263616e63656c6c6564227d5d7d', 1799418987881118);
INSERT INTO public.onceflow_receipts VALUES ('\x687474703a39633131373365633662663463366539336638626236393261626638653733313362323263336536373133666437363533363665616533386437363835336630', '\x63616e63656c2d72657475726e696e67', '\xdf120550ff1df808f75be224681605fff43d23d00a24bd0748b8a2d3e56dc418', '{"status":200,"headers":[["content-type","application/json"]]}', '\x7b226964223a2230316132663562612d393666622d373535352d613335392d356532623532313063643036222c227374617465223a2263616e63656c6c6564222c22746f74616c5f63656e7473223a313030302c22726566756e6465645f63656e7473223a302c227061796d656e7473223a5b7b226964223a2230316132663562612d393861312d373337622d393837342d613834313132336366626536222c227374617465223a226361707475726564227d5d2c22686973746f7279223a5b7b226576656e74223a22637265617465222c2266726f6d223a6e756c6c2c22746f223a2263726561746564227d2c7b226576656e74223a22706179222c2266726f6d223a2263726561746564222c22746f223a2270616964227d2c7b226576656e74223a2263616e63656c222c2266726f6d223a2270616964222c22746f223a2263616e63656c6c6564227d5d7d', 1799418993768217);
INSERT INTO public.onceflow_receipts VALUES ('\x687474703a39633131373365633662663463366539336638626236393261626638653733313362323263336536373133666437363533363665616533386437363835336630', '\x706c6163652d6368617267696e67', '\x6be06de0b380e80f2176e2557c400f846f4f59e5ce6f8c0543b3f168c92b834d', '{"status":201,"headers":[["content-type","application/json"]]}', '\x7b226964223a2230316132663562612d653065652d373361622d626334302d323036616363363636643566222c227374617465223a2263726561746564222c22746f74616c5f63656e7473223a313030302c22726566756e6465645f63656e7473223a302c227061796d656e7473223a5b5d2c22686973746f7279223a5b7b226576656e74223a22637265617465222c2266726f6d223a6e756c6c2c22746f223a2263726561746564227d5d7d', 1799418994815284);
INSERT INTO public.onceflow_receipts VALUES ('\x687474703a39633131373365633662663463366539336638626236393261626638653733313362323263336536373133666437363533363665616533386437363835336630', '\x7061792d6368617267696e67', '\x7217091fcaa58c066abc5d158df752e6c4ceb0e381ce123589f9f368b0937142', '{"status":202,"headers":[["content-type","application/json"]]}', '\x7b226964223a2230316132663562612d653339372d373037322d386637362d653331323437646636373139227d', 1799418995521666);
INSERT INTO public.orders VALUES ('01a2f5ba-9200-7134-a658-d8c45cc0b41b', 'created', '01a2f5ba-8fd9-74b9-a512-fa2fe8d3dbc8', 'tea', 1, 1000, NULL);
INSERT INTO public.orders VALUES ('01a2f5ba-91b1-774b-8620-d147948de4ce', 'paid', '01a2f5ba-8fd9-74b9-a512-fa2fe8d3dbc8', 'tea', 1, 1000, '01a2f5ba-91cb-7252-9600-147d9df6ed7b');
INSERT INTO public.orders VALUES ('01a2f5ba-926f-77a7-bafa-ed357bd2fea5', 'cancelled', '01a2f5ba-8fd9-74b9-a512-fa2fe8d3dbc8', 'tea', 1, 1000, '01a2f5ba-9463-720e-a987-cad1ea6512d6');
INSERT INTO public.orders VALUES ('01a2f5ba-96fb-7555-a359-5e2b5210cd06', 'cancelled', '01a2f5ba-8fd9-74b9-a512-fa2fe8d3dbc8', 'tea', 1, 1000, '01a2f5ba-98a1-737b-9874-a841123cfbe6');
INSERT INTO public.orders VALUES ('01a2f5ba-e0ee-73ab-bc40-206acc666d5f', 'created', '01a2f5ba-8fd9-74b9-a512-fa2fe8d3dbc8', 'tea', 1, 1000, NULL);
INSERT INTO public.payments VALUES ('01a2f5ba-9241-76af-b16b-86db0fb7de38', 'pending', '01a2f5ba-9200-7134-a658-d8c45cc0b41b', 1000, 0, 0);
INSERT INTO public.payments VALUES ('01a2f5ba-91cb-7252-9600-147d9df6ed7b', 'partly_refunded', '01a2f5ba-91b1-774b-8620-d147948de4ce', 1000, 700, 300);
INSERT INTO public.payments VALUES ('01a2f5ba-9463-720e-a987-cad1ea6512d6', 'captured', '01a2f5ba-926f-77a7-bafa-ed357bd2fea5', 1000, 1000, 0);
INSERT INTO public.payments VALUES ('01a2f5ba-98a1-737b-9874-a841123cfbe6', 'captured', '01a2f5ba-96fb-7555-a359-5e2b5210cd06', 1000, 0, 0);
INSERT INTO public.payments VALUES ('01a2f5ba-e397-7072-8f76-e31247df6719', 'pending', '01a2f5ba-e0ee-73ab-bc40-206acc666d5f', 1000, 0, 0);
INSERT INTO public.products VALUES ('tea', 'tea', 1000, 17, 20);
INSERT INTO public.refunds VALUES ('01a2f5ba-afdf-73bb-ac2c-31cd418e4901', 'succeeded', '01a2f5ba-91cb-7252-9600-147d9df6ed7b', 300);
INSERT INTO public.refunds VALUES ('01a2f5ba-c697-7335-ae9a-7150b4c88ccb', 'failed', '01a2f5ba-9463-720e-a987-cad1ea6512d6', 1000);
INSERT INTO public.refunds VALUES ('01a2f5ba-dd61-7663-b92a-edad3fafdae4', 'requested', '01a2f5ba-98a1-737b-9874-a841123cfbe6', 1000);
INSERT INTO public.seaql_migrations VALUES ('onceflow_0001_create_tables', 1799418973);
INSERT INTO public.seaql_migrations VALUES ('onceflow_0002_create_leases', 1799418973);
INSERT INTO public.seaql_migrations VALUES ('shop_0001_create', 1799418973);
SELECT pg_catalog.setval('public.onceflow_history_id_seq', 28, true);
SELECT pg_catalog.setval('public.onceflow_outbox_id_seq', 13, true);
ALTER TABLE ONLY public.customers
    ADD CONSTRAINT customers_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.customers
    ADD CONSTRAINT customers_token_hash_key UNIQUE (token_hash);
ALTER TABLE ONLY public.messages
    ADD CONSTRAINT messages_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.onceflow_delivered
    ADD CONSTRAINT onceflow_delivered_pkey PRIMARY KEY (workflow, document, effect_id);
ALTER TABLE ONLY public.onceflow_due
    ADD CONSTRAINT onceflow_due_pkey PRIMARY KEY (document, queue);
ALTER TABLE ONLY public.onceflow_history
    ADD CONSTRAINT onceflow_history_pkey PRIMARY KEY (workflow, document, id);
ALTER TABLE ONLY public.onceflow_leases
    ADD CONSTRAINT onceflow_leases_pkey PRIMARY KEY (scope, kind, name);
ALTER TABLE ONLY public.onceflow_occurrences
    ADD CONSTRAINT onceflow_occurrences_pkey PRIMARY KEY (workflow, document, occurrence);
ALTER TABLE ONLY public.onceflow_outbox
    ADD CONSTRAINT onceflow_outbox_pkey PRIMARY KEY (workflow, document, id);
ALTER TABLE ONLY public.onceflow_receipts
    ADD CONSTRAINT onceflow_receipts_pkey PRIMARY KEY (source, seq);
ALTER TABLE ONLY public.onceflow_untimely
    ADD CONSTRAINT onceflow_untimely_pkey PRIMARY KEY (document, workflow, event, occurrence, outcome);
ALTER TABLE ONLY public.orders
    ADD CONSTRAINT orders_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.payments
    ADD CONSTRAINT payments_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.products
    ADD CONSTRAINT products_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.refunds
    ADD CONSTRAINT refunds_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.seaql_migrations
    ADD CONSTRAINT seaql_migrations_pkey PRIMARY KEY (version);
CREATE INDEX messages_order_id ON public.messages USING btree (order_id);
CREATE INDEX onceflow_delivered_at ON public.onceflow_delivered USING btree (at_micros);
CREATE INDEX onceflow_due_time ON public.onceflow_due USING btree (queue, due_micros) WHERE (due_micros >= 0);
CREATE INDEX onceflow_leases_expiry ON public.onceflow_leases USING btree (expires_micros) WHERE (owner <> ''::text);
CREATE INDEX onceflow_receipts_at ON public.onceflow_receipts USING btree (at_micros);
CREATE INDEX onceflow_untimely_at ON public.onceflow_untimely USING btree (workflow, at_micros);
CREATE INDEX orders_customer_id ON public.orders USING btree (customer_id);
CREATE INDEX payments_order_id ON public.payments USING btree (order_id);
CREATE INDEX refunds_payment_id ON public.refunds USING btree (payment_id);
