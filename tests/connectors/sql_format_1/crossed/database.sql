BEGIN TRANSACTION;
CREATE TABLE _etlrelay_commits (
	checkpoint VARCHAR(128) NOT NULL,
	connection VARCHAR(32) NOT NULL,
	segment BIGINT NOT NULL,
	version INTEGER NOT NULL,
	PRIMARY KEY (checkpoint, connection)
);
INSERT INTO "_etlrelay_commits" VALUES('2d8e6c0c423c476eb0041eeefdd22499','0d635c07e0919245',1,1);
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
CREATE TABLE south (
	id BIGINT,
	"to" TEXT
);
INSERT INTO "south" VALUES(1,'south');
COMMIT;
