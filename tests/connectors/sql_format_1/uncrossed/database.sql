BEGIN TRANSACTION;
CREATE TABLE _etlrelay_commits (
	checkpoint VARCHAR(128) NOT NULL,
	connection VARCHAR(32) NOT NULL,
	segment BIGINT NOT NULL,
	version INTEGER NOT NULL,
	PRIMARY KEY (checkpoint, connection)
);
INSERT INTO "_etlrelay_commits" VALUES('9090e4cbc0d04583b1d891640372bbad','3e39c3f80f9fc47f',1,1);
CREATE TABLE north (
	id BIGINT,
	"to" TEXT
);
INSERT INTO "north" VALUES(0,'north');
CREATE TABLE refunds (
	id BIGINT,
	"to" TEXT,
	amount BIGINT
);
INSERT INTO "refunds" VALUES(2,'refunds',5);
COMMIT;
