BEGIN TRANSACTION;
CREATE TABLE _etlrelay_commits (
	checkpoint VARCHAR(128) NOT NULL,
	connection VARCHAR(32) NOT NULL,
	segment BIGINT NOT NULL,
	version INTEGER NOT NULL,
	PRIMARY KEY (checkpoint, connection)
);
INSERT INTO "_etlrelay_commits" VALUES('ab51bcaf5131477b86bd5bc35d01922d','02abad1e25d05fe9',1,1);
CREATE TABLE north (
	id BIGINT,
	"to" TEXT
);
INSERT INTO "north" VALUES(0,'north');
COMMIT;
