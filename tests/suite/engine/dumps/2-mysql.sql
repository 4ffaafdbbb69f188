CREATE TABLE `onceflow_actions` (
  `workflow` varbinary(255) NOT NULL,
  `document` varbinary(1024) NOT NULL,
  `id` varbinary(255) NOT NULL,
  `kind` varbinary(255) NOT NULL,
  `detail` longtext NOT NULL,
  `who` longtext NOT NULL,
  `why` longtext NOT NULL,
  `result` longtext NOT NULL,
  `at_micros` bigint(20) NOT NULL,
  PRIMARY KEY (`workflow`,`document`,`id`),
  KEY `onceflow_actions_at` (`at_micros`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci ROW_FORMAT=DYNAMIC;
CREATE TABLE `onceflow_delivered` (
  `workflow` varbinary(255) NOT NULL,
  `document` varbinary(1024) NOT NULL,
  `effect_id` binary(16) NOT NULL,
  `outbox_id` bigint(20) NOT NULL,
  `effect` longtext NOT NULL,
  `fate` varbinary(255) NOT NULL,
  `emitted_micros` bigint(20) NOT NULL,
  `at_micros` bigint(20) NOT NULL,
  `failures` bigint(20) NOT NULL DEFAULT 0,
  `error` longtext DEFAULT NULL,
  PRIMARY KEY (`workflow`,`document`,`effect_id`),
  KEY `onceflow_delivered_at` (`at_micros`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci ROW_FORMAT=DYNAMIC;
CREATE TABLE `onceflow_due` (
  `queue` varbinary(255) NOT NULL,
  `document` varbinary(1024) NOT NULL,
  `due_micros` bigint(20) NOT NULL,
  `pending` bigint(20) NOT NULL,
  `payload` longtext NOT NULL,
  `claim` bigint(20) NOT NULL,
  `failures` bigint(20) NOT NULL,
  `panics` bigint(20) NOT NULL,
  `passes` bigint(20) NOT NULL,
  `error` longtext NOT NULL,
  `at_micros` bigint(20) NOT NULL,
  `first_try_micros` bigint(20) NOT NULL DEFAULT 0,
  PRIMARY KEY (`document`,`queue`),
  KEY `onceflow_due_time` (`queue`,`due_micros`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci ROW_FORMAT=DYNAMIC;
INSERT INTO `onceflow_due` VALUES (0x656666656374733A6F72646572,0x31,1799218866609,1,'',0,0,0,0,'',1799218866609286,0);
INSERT INTO `onceflow_due` VALUES (0x656666656374733A6F72646572,0x32,1799218867274,1,'',0,0,0,0,'',1799218867274522,0);
INSERT INTO `onceflow_due` VALUES (0x74696D6572733A6F72646572,0x33,1799220666494540,1,'[\"created\",[{\"name\":\"expire\",\"due\":1799220666494540}]]',0,0,0,0,'',1799218866494540,0);
INSERT INTO `onceflow_due` VALUES (0x656666656374733A6F72646572,0x34,1799218867467,1,'',0,0,0,0,'',1799218867467479,0);
INSERT INTO `onceflow_due` VALUES (0x7061726B65643A6F72646572,0x36,1799218866181581,1,'',0,0,0,0,'',1799218866181581,0);
CREATE TABLE `onceflow_history` (
  `id` bigint(20) NOT NULL AUTO_INCREMENT,
  `workflow` varbinary(255) NOT NULL,
  `document` varbinary(1024) NOT NULL,
  `cause` varbinary(255) NOT NULL,
  `event` varbinary(255) NOT NULL,
  `occurrence` varbinary(255) NOT NULL,
  `from_state` varbinary(255) NOT NULL,
  `to_state` varbinary(255) NOT NULL,
  `data` longtext NOT NULL,
  `metadata` longtext NOT NULL,
  `at_micros` bigint(20) NOT NULL,
  `links` longtext DEFAULT NULL,
  PRIMARY KEY (`workflow`,`document`,`id`),
  KEY `id` (`id`)
) ENGINE=InnoDB AUTO_INCREMENT=10 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci ROW_FORMAT=DYNAMIC;
INSERT INTO `onceflow_history` VALUES (3,0x6F72646572,0x31,0x637265617465,'','','',0x63726561746564,'{}','{}',1799218866404732,NULL);
INSERT INTO `onceflow_history` VALUES (7,0x6F72646572,0x31,0x636F6D6D616E64,0x706179,0x39303037313939323534373430393933,0x63726561746564,0x70616964,'{\"payment\":9007199254740993}','{\"who\":\"bank\"}',1799218866609286,NULL);
INSERT INTO `onceflow_history` VALUES (4,0x6F72646572,0x32,0x637265617465,'','','',0x63726561746564,'{}','{}',1799218866470377,NULL);
INSERT INTO `onceflow_history` VALUES (8,0x6F72646572,0x32,0x636F6D6D616E64,0x63616E63656C,'',0x63726561746564,0x63616E63656C6C6564,'{}','{\"who\":\"bank\"}',1799218866810224,NULL);
INSERT INTO `onceflow_history` VALUES (5,0x6F72646572,0x33,0x637265617465,'','','',0x63726561746564,'{}','{}',1799218866494540,NULL);
INSERT INTO `onceflow_history` VALUES (6,0x6F72646572,0x34,0x637265617465,'','','',0x63726561746564,'{}','{}',1799218866540580,NULL);
INSERT INTO `onceflow_history` VALUES (9,0x6F72646572,0x34,0x666F726365,'','',0x63726561746564,0x70616964,'{}','{\"who\":\"ops\",\"why\":\"cash\"}',1799218867647706,NULL);
CREATE TABLE `onceflow_leases` (
  `kind` varbinary(255) NOT NULL,
  `scope` varbinary(255) NOT NULL,
  `name` varbinary(255) NOT NULL,
  `owner` varbinary(255) NOT NULL,
  `expires_micros` bigint(20) NOT NULL,
  PRIMARY KEY (`scope`,`kind`,`name`),
  KEY `onceflow_leases_expiry` (`expires_micros`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci ROW_FORMAT=DYNAMIC;
CREATE TABLE `onceflow_migrations` (
  `version` varchar(255) NOT NULL,
  `applied_at` bigint(20) NOT NULL,
  PRIMARY KEY (`version`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `onceflow_migrations` VALUES ('onceflow_0001_create_tables',1799218864);
INSERT INTO `onceflow_migrations` VALUES ('onceflow_0002_create_leases',1799218864);
INSERT INTO `onceflow_migrations` VALUES ('onceflow_0003_settle_facts',1799218864);
INSERT INTO `onceflow_migrations` VALUES ('onceflow_0004_operate',1799218865);
CREATE TABLE `onceflow_occurrences` (
  `workflow` varbinary(255) NOT NULL,
  `document` varbinary(1024) NOT NULL,
  `occurrence` varbinary(255) NOT NULL,
  `outcome` varbinary(255) NOT NULL,
  PRIMARY KEY (`workflow`,`document`,`occurrence`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci ROW_FORMAT=DYNAMIC;
INSERT INTO `onceflow_occurrences` VALUES (0x6F72646572,0x31,0x39303037313939323534373430393933,0x6170706C696564);
INSERT INTO `onceflow_occurrences` VALUES (0x6F72646572,0x32,0x37,0x746F6F5F6C617465);
INSERT INTO `onceflow_occurrences` VALUES (0x6F72646572,0x34,0x38,0x72656675736564);
INSERT INTO `onceflow_occurrences` VALUES (0x6F72646572,0x34,0x39,0x746F6F5F6C617465);
CREATE TABLE `onceflow_outbox` (
  `id` bigint(20) NOT NULL AUTO_INCREMENT,
  `workflow` varbinary(255) NOT NULL,
  `document` varbinary(1024) NOT NULL,
  `effect_id` binary(16) NOT NULL,
  `effect` longtext NOT NULL,
  `delivery` varbinary(255) NOT NULL,
  `at_micros` bigint(20) NOT NULL,
  PRIMARY KEY (`workflow`,`document`,`id`),
  KEY `id` (`id`)
) ENGINE=InnoDB AUTO_INCREMENT=5 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci ROW_FORMAT=DYNAMIC;
INSERT INTO `onceflow_outbox` VALUES (1,0x6F72646572,0x31,0x01A2E9CD29D57071B33B8ACC384ED1BA,'\"Confirm\"',0x61745F6C656173745F6F6E6365,1799218866609286);
INSERT INTO `onceflow_outbox` VALUES (3,0x6F72646572,0x32,0x01A2E9CD2C57730187D845DAEA7040EE,'{\"Refund\":7}',0x61745F6C656173745F6F6E6365,1799218867274522);
INSERT INTO `onceflow_outbox` VALUES (4,0x6F72646572,0x34,0x01A2E9CD2D39704BA312AC8EAA9DAE6D,'{\"Refund\":8}',0x61745F6C656173745F6F6E6365,1799218867467479);
CREATE TABLE `onceflow_parked` (
  `workflow` varbinary(255) NOT NULL,
  `document` varbinary(1024) NOT NULL,
  `id` varbinary(255) NOT NULL,
  `place` bigint(20) NOT NULL,
  `event` varbinary(255) NOT NULL,
  `occurrence` varbinary(255) NOT NULL,
  `request` longtext NOT NULL,
  `data` longtext NOT NULL,
  `metadata` longtext NOT NULL,
  `judged_in` varbinary(1024) NOT NULL,
  `deadline_micros` bigint(20) NOT NULL,
  `at_micros` bigint(20) NOT NULL,
  PRIMARY KEY (`workflow`,`document`,`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci ROW_FORMAT=DYNAMIC;
INSERT INTO `onceflow_parked` VALUES (0x6F72646572,0x36,0x6432343431343833656538633966326232323262346463396330393931333162,0,0x706179,0x3130,'{\"event\":{\"Pay\":{\"payment\":10}},\"key\":[\"bank\",\"early\"],\"owner\":null,\"version\":null}','{\"payment\":10}','{}','',1799478066181581,1799218866181581);
CREATE TABLE `onceflow_receipts` (
  `source` varbinary(255) NOT NULL,
  `seq` varbinary(255) NOT NULL,
  `fingerprint` longblob NOT NULL,
  `result` longtext NOT NULL,
  `body` longblob NOT NULL,
  `at_micros` bigint(20) NOT NULL,
  `documents` longtext DEFAULT NULL,
  PRIMARY KEY (`source`,`seq`),
  KEY `onceflow_receipts_at` (`at_micros`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci ROW_FORMAT=DYNAMIC;
INSERT INTO `onceflow_receipts` VALUES (0x617069,0x6F6E6365,0x54DB96CB258AE877EF51BF2016C33C23B729C1D300C4A2C0B8028494703DCCCD,'[9007199254740993]',0x32,1799218867812279,NULL);
INSERT INTO `onceflow_receipts` VALUES (0x62616E6B,0x30,0x591E2E7BBF46D09D0A03093D2280DCCC949597D003193A915055E7B3754D2246,'{\"outcome\":\"applied\",\"from\":\"created\",\"state\":\"paid\",\"version\":1}',0x32,1799218866609286,NULL);
INSERT INTO `onceflow_receipts` VALUES (0x62616E6B,0x31,0x40A5C1B206B377113D10A5E6E3380D5DA089288F43528DD846286041BE34DBC5,'{\"outcome\":\"applied\",\"from\":\"created\",\"state\":\"cancelled\",\"version\":1}',0x32,1799218866810224,NULL);
INSERT INTO `onceflow_receipts` VALUES (0x62616E6B,0x32,0x628AEA5AF5CA4DA5D669E502A2054CDAFCD7BE0F4C67485D0CC3113763A3DD76,'{\"outcome\":\"too_late\",\"state\":\"cancelled\",\"version\":1}',0x32,1799218867274522,NULL);
INSERT INTO `onceflow_receipts` VALUES (0x62616E6B,0x33,0x591E2E7BBF46D09D0A03093D2280DCCC949597D003193A915055E7B3754D2246,'{\"outcome\":\"already_done\",\"state\":\"paid\",\"version\":1}',0x32,1799218867352359,NULL);
INSERT INTO `onceflow_receipts` VALUES (0x62616E6B,0x34,0x76375E602CD1189F5CD7614FF1522C457B86B8CFEC6083944CB24D4BC6E26751,'{\"outcome\":\"refused\",\"state\":\"created\",\"version\":0,\"reason\":\"frozen\"}',0x32,1799218867467479,NULL);
INSERT INTO `onceflow_receipts` VALUES (0x6F7073,0x31,0x4AE34AE3AB452DFE48BD68CC7BA5F84EF192C348352ED24C649CA5E000751370,'{\"outcome\":\"applied\",\"from\":\"created\",\"state\":\"paid\",\"version\":1}',0x32,1799218867647706,NULL);
INSERT INTO `onceflow_receipts` VALUES (0x776562,0x31,0xD4734D0110138D813B56421DFC2023F286C41AF25EF3692D7A840EB602C894A7,'\"1\"',0x32,1799218866404732,NULL);
INSERT INTO `onceflow_receipts` VALUES (0x776562,0x32,0xD4734D0110138D813B56421DFC2023F286C41AF25EF3692D7A840EB602C894A7,'\"2\"',0x32,1799218866470377,NULL);
INSERT INTO `onceflow_receipts` VALUES (0x776562,0x33,0xD4734D0110138D813B56421DFC2023F286C41AF25EF3692D7A840EB602C894A7,'\"3\"',0x32,1799218866494540,NULL);
INSERT INTO `onceflow_receipts` VALUES (0x776562,0x34,0xD4734D0110138D813B56421DFC2023F286C41AF25EF3692D7A840EB602C894A7,'\"4\"',0x32,1799218866540580,NULL);
CREATE TABLE `onceflow_refusals` (
  `workflow` varbinary(255) NOT NULL,
  `document` varbinary(1024) NOT NULL,
  `event` varbinary(255) NOT NULL,
  `reason` longtext NOT NULL,
  `state` varbinary(255) NOT NULL,
  `data` longtext NOT NULL,
  `metadata` longtext NOT NULL,
  `at_micros` bigint(20) NOT NULL,
  PRIMARY KEY (`workflow`,`document`,`event`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci ROW_FORMAT=DYNAMIC;
CREATE TABLE `onceflow_summaries` (
  `workflow` varbinary(255) NOT NULL,
  `document` varbinary(1024) NOT NULL,
  `highest_sequence` bigint(20) NOT NULL,
  `edges` longtext NOT NULL,
  `forgotten_micros` bigint(20) NOT NULL,
  PRIMARY KEY (`workflow`,`document`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci ROW_FORMAT=DYNAMIC;
INSERT INTO `onceflow_summaries` VALUES (0x6F72646572,0x35,-9223372036854775808,'[{\"cause\":\"command\",\"event\":\"cancel\",\"from\":\"created\",\"has_occurrence\":false,\"times\":1,\"to\":\"cancelled\"},{\"cause\":\"create\",\"event\":\"\",\"from\":\"\",\"has_occurrence\":false,\"times\":1,\"to\":\"created\"}]',0);
CREATE TABLE `onceflow_unsettled` (
  `id` bigint(20) NOT NULL AUTO_INCREMENT,
  `workflow` varbinary(255) NOT NULL,
  `document` varbinary(1024) NOT NULL,
  `event` varbinary(255) NOT NULL,
  `occurrence` varbinary(255) NOT NULL,
  `why` varbinary(255) NOT NULL,
  `data` longtext NOT NULL,
  `metadata` longtext NOT NULL,
  `at_micros` bigint(20) NOT NULL,
  `resolved_micros` bigint(20) NOT NULL,
  `resolution` longtext NOT NULL,
  PRIMARY KEY (`workflow`,`document`,`id`),
  KEY `id` (`id`),
  KEY `onceflow_unsettled_open` (`workflow`,`resolved_micros`,`id`)
) ENGINE=InnoDB AUTO_INCREMENT=2 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci ROW_FORMAT=DYNAMIC;
INSERT INTO `onceflow_unsettled` VALUES (1,0x6F72646572,0x34,0x706179,0x39,0x756E6365727461696E,'{\"payment\":9}','{}',1799218867718513,0,'');
CREATE TABLE `onceflow_untimely` (
  `workflow` varbinary(255) NOT NULL,
  `document` varbinary(1024) NOT NULL,
  `event` varbinary(255) NOT NULL,
  `occurrence` varbinary(255) NOT NULL,
  `outcome` varbinary(255) NOT NULL,
  `uncertain` bigint(20) NOT NULL,
  `state` varbinary(255) NOT NULL,
  `data` longtext NOT NULL,
  `metadata` longtext NOT NULL,
  `at_micros` bigint(20) NOT NULL,
  `reason` longtext NOT NULL DEFAULT '',
  PRIMARY KEY (`document`,`workflow`,`event`,`occurrence`,`outcome`),
  KEY `onceflow_untimely_at` (`workflow`,`at_micros`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci ROW_FORMAT=DYNAMIC;
INSERT INTO `onceflow_untimely` VALUES (0x6F72646572,0x32,0x706179,0x37,0x746F6F5F6C617465,0,0x63616E63656C6C6564,'{\"payment\":7}','{\"who\":\"bank\"}',1799218867274522,'');
INSERT INTO `onceflow_untimely` VALUES (0x6F72646572,0x34,0x706179,0x38,0x72656675736564,0,0x63726561746564,'{\"payment\":8}','{\"who\":\"bank\"}',1799218867467479,'\"frozen\"');
INSERT INTO `onceflow_untimely` VALUES (0x6F72646572,0x34,0x706179,0x39,0x746F6F5F6C617465,1,0x70616964,'{\"payment\":9}','{}',1799218867718513,'');
CREATE TABLE `orders` (
  `id` bigint(20) NOT NULL,
  `state` varchar(32) NOT NULL,
  `version` int(11) NOT NULL,
  `tenant` int(11) NOT NULL,
  `deleted` tinyint(1) NOT NULL,
  `tag` varchar(255) DEFAULT NULL,
  `notes` text NOT NULL,
  `updated_at` timestamp NULL DEFAULT NULL,
  PRIMARY KEY (`id`),
  UNIQUE KEY `tag` (`tag`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `orders` VALUES (1,'paid',1,1,0,NULL,'','2027-01-06 07:01:06');
INSERT INTO `orders` VALUES (2,'cancelled',1,1,0,NULL,'','2027-01-06 07:01:06');
INSERT INTO `orders` VALUES (3,'created',0,1,0,NULL,'','2027-01-06 07:01:06');
INSERT INTO `orders` VALUES (4,'paid',1,1,0,NULL,'frozen','2027-01-06 07:01:07');
INSERT INTO `orders` VALUES (5,'cancelled',1,1,0,NULL,'','2027-01-06 07:01:05');
CREATE TABLE `payments` (
  `id` bigint(20) NOT NULL,
  `state` varchar(32) NOT NULL,
  `cents` bigint(20) NOT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
