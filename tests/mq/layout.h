/* For a machine without IBM's headers: where the fields that the stand-in reads lie on 64-bit Linux, and the
 * numbers that it uses. `.ci/run` builds the stand-in against IBM's own headers in place of this. */
#include <stdint.h>

typedef int32_t MQLONG, MQHCONN, MQHOBJ;
#define AT(offset, field) struct __attribute__((packed)) { char before_##offset[offset]; field; }

typedef struct {
    void *VSPtr;
    MQLONG VSOffset, VSBufSize, VSLength, VSCCSID;
} MQCHARV;

typedef union {
    char StrucId[4];
    AT(4, MQLONG Version);
    AT(8, MQLONG Report);
    AT(12, MQLONG MsgType);
    AT(16, MQLONG Expiry);
    AT(24, MQLONG Encoding);
    AT(28, MQLONG CodedCharSetId);
    AT(32, char Format[8]);
    AT(40, MQLONG Priority);
    AT(44, MQLONG Persistence);
    AT(100, char ReplyToQ[48]);
} MQMD;

typedef union {
    char StrucId[4];
    AT(4, MQLONG Version);
    AT(8, MQLONG ObjectType);
    AT(12, char ObjectName[48]);
    AT(60, char ObjectQMgrName[48]);
    AT(248, char ResolvedQName[48]);
    AT(296, char ResolvedQMgrName[48]);
    AT(344, MQCHARV ObjectString);
} MQOD;

typedef union {
    char StrucId[4];
    AT(4, MQLONG Version);
    AT(8, MQLONG Options);
    AT(120, MQCHARV ObjectString);
    AT(144, MQCHARV SubName);
} MQSD;

typedef union {
    char StrucId[4];
    AT(4, MQLONG Version);
    AT(8, MQLONG Options);
} MQPMO;

typedef union {
    char StrucId[4];
    AT(4, MQLONG Version);
    AT(8, MQLONG Options);
    AT(12, MQLONG WaitInterval);
    AT(72, MQLONG MatchOptions);
} MQGMO;

typedef union {
    char StrucId[4];
    AT(4, MQLONG Version);
    AT(8, MQLONG Options);
    AT(16, void *ClientConnPtr);
    AT(152, void *SSLConfigPtr);
    AT(192, void *SecurityParmsPtr);
    AT(200, void *CCDTUrlPtr);
    AT(212, MQLONG CCDTUrlLength);
    AT(224, char ApplName[28]);
} MQCNO;

typedef union {
    char ChannelName[20];
    AT(20, MQLONG Version);
    AT(24, MQLONG ChannelType);
    AT(28, MQLONG TransportType);
    AT(844, MQLONG MaxMsgLength);
    AT(1024, char ConnectionName[264]);
    AT(1480, MQLONG HeartbeatInterval);
    AT(1492, MQLONG StrucLength);
    AT(1688, char SSLCipherSpec[32]);
    AT(1720, void *SSLPeerNamePtr);
    AT(1728, MQLONG SSLPeerNameLength);
    AT(1920, char CertificateLabel[64]);
} MQCD;

typedef union {
    char StrucId[4];
    AT(4, MQLONG Version);
    AT(8, MQLONG AuthenticationType);
    AT(16, void *CSPUserIdPtr);
    AT(28, MQLONG CSPUserIdLength);
    AT(40, void *CSPPasswordPtr);
    AT(52, MQLONG CSPPasswordLength);
} MQCSP;

typedef union {
    char StrucId[4];
    AT(4, MQLONG Version);
    AT(8, char KeyRepository[256]);
    AT(632, void *KeyRepoPasswordPtr);
    AT(644, MQLONG KeyRepoPasswordLength);
} MQSCO;

typedef union {
    char StrucId[4];
    AT(4, MQLONG Version);
    AT(8, MQLONG CompCode);
    AT(12, MQLONG Reason);
    AT(16, MQLONG PutSuccessCount);
    AT(20, MQLONG PutWarningCount);
    AT(24, MQLONG PutFailureCount);
} MQSTS;

enum {
    MQCC_OK = 0, MQCC_FAILED = 2, MQCNO_RECONNECT = 16777216, MQCHT_CLNTCONN = 6, MQXPT_TCP = 2,
    MQCSP_AUTH_USER_ID_AND_PWD = 1, MQPMO_SYNCPOINT = 2, MQPMO_NO_SYNCPOINT = 4, MQPMO_ASYNC_RESPONSE = 65536,
    MQPMO_SYNC_RESPONSE = 131072, MQMT_REQUEST = 1, MQMD_LENGTH_1 = 324, MQMD_LENGTH_2 = 364,
    MQCD_LENGTH_11 = 1984, MQRC_CONNECTION_BROKEN = 2009, MQRC_DATA_LENGTH_ERROR = 2010, MQRC_EXPIRY_ERROR = 2013,
    MQRC_HCONN_ERROR = 2018, MQRC_MD_ERROR = 2026, MQRC_MISSING_REPLY_TO_Q = 2027, MQRC_MSG_TYPE_ERROR = 2029,
    MQRC_OD_ERROR = 2044, MQRC_OPTIONS_ERROR = 2046, MQRC_PERSISTENCE_ERROR = 2047, MQRC_PRIORITY_ERROR = 2050,
    MQRC_Q_MGR_NAME_ERROR = 2058, MQRC_CNO_ERROR = 2139, MQRC_PMO_ERROR = 2173, MQRC_GMO_ERROR = 2186,
    MQRC_CD_ERROR = 2277, MQRC_SCO_ERROR = 2380, MQRC_STS_ERROR = 2426, MQRC_CSP_ERROR = 2595,
    MQRC_HOST_NOT_AVAILABLE = 2538, MQRC_Q_MGR_NOT_AVAILABLE = 2059, MQRC_CCDT_URL_ERROR = 2600, MQRC_SD_ERROR = 2424,
    MQRC_HOBJ_ERROR = 2019, MQRC_OBJECT_TYPE_ERROR = 2043, MQOT_TOPIC = 8, MQOO_OUTPUT = 16,
};
