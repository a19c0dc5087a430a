/* A stand-in for IBM's libmqm_r.so, for tests only. It checks each call's arguments as IBM documents them, then
 * passes the call over TCP to the queue manager in tests/blackbox/support/mq/. It shares no definition with
 * the product. A request is six numbers (verb, four arguments, a length) and then data; so is a reply. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef WITH_IBM_HEADERS
#include <cmqc.h>
#include <cmqxc.h>
#else
#include "layout.h"
#endif

enum { CONNECT, OPEN, PUT, GET, INQUIRE, STAT, COMMIT, BACK_OUT, DISCONNECT, CLOSE, SUBSCRIBE, SET, CRASH = -1 };

#define RESULT MQLONG *code, MQLONG *reason
#define REQUIRE(holds, otherwise) do { if (!(holds)) { *code = MQCC_FAILED, *reason = (otherwise); return; } } while (0)
#define IS(structure, id, newest) (!memcmp((structure)->StrucId, id, 4) && (structure)->Version >= 1 && (structure)->Version <= (newest))
#define FIELD(field) trimmed(field, sizeof(field)), field

static MQLONG max_length, numbers[3];
static char *data;

static int trimmed(const char *field, size_t size) {
    size = strnlen(field, size);
    while (size && field[size - 1] == ' ') size--;
    return (int)size;
}

static int transfer(int socket, void *bytes, size_t size, int sending) {
    for (ssize_t done; size; bytes = (char *)bytes + done, size -= (size_t)done)
        if ((done = sending ? send(socket, bytes, size, MSG_NOSIGNAL) : recv(socket, bytes, size, 0)) <= 0) return 0;
    return 1;
}

/* Leaves the reply in `numbers` and `data`. */
static void ask(MQHCONN socket, MQLONG request[6], const void *head, size_t head_size, const void *body, size_t body_size, RESULT) {
    REQUIRE(socket > 2, MQRC_HCONN_ERROR);
    request[5] = (MQLONG)(head_size + body_size);
    data = realloc(data, 24 + head_size + body_size);
    memcpy(data, request, 24);
    if (head_size) memcpy(data + 24, head, head_size);
    if (body_size) memcpy(data + 24 + head_size, body, body_size);
    REQUIRE(transfer(socket, data, 24 + head_size + body_size, 1), MQRC_CONNECTION_BROKEN);
    *code = MQCC_OK, *reason = 0;
    if (request[0] == PUT && request[2] & MQPMO_ASYNC_RESPONSE) return;
    MQLONG reply[6];
    REQUIRE(transfer(socket, reply, 24, 0), MQRC_CONNECTION_BROKEN);
    REQUIRE(transfer(socket, data = realloc(data, (size_t)reply[5] + 1), (size_t)reply[5], 0), MQRC_CONNECTION_BROKEN);
    if (reply[1] == CRASH) abort();
    *code = reply[0], *reason = reply[1];
    memcpy(numbers, reply + 2, sizeof numbers);
}

static void plain(MQHCONN socket, MQLONG verb, MQLONG argument, RESULT) {
    ask(socket, (MQLONG[6]){verb, argument}, NULL, 0, NULL, 0, code, reason);
}

/* Reads a JSON table whose channels each have one connection. A table at an `http://` URL is in the file that MQ_WEB_TABLE names. */
static int read_table(const char *url, char *text, size_t size) {
    const char *path = !strncmp(url, "file://", 7) ? url + 7 : !strncmp(url, "http://", 7) ? getenv("MQ_WEB_TABLE") : NULL;
    FILE *file = path ? fopen(path, "r") : NULL;
    return file && fread(text, 1, size - 1, file) && !fclose(file);
}

/* Takes the table's next channel, and gives the text after it. */
static char *next_channel(char *text, MQCD *channel) {
    char host[64], *name, *at_host, *at_port;
    if (!(name = strstr(text, "\"name\"")) || !(at_host = strstr(text, "\"host\"")) || !(at_port = strstr(text, "\"port\""))) return NULL;
    sscanf(name, "\"name\" : \"%19[^\"]", channel->ChannelName);
    sscanf(at_host, "\"host\" : \"%63[^\"]", host);
    sprintf(channel->ConnectionName, "%s(%d)", host, atoi(strchr(at_port, ':') + 1));
    channel->MaxMsgLength = 4194304;
    return (name > at_port ? name : at_port) + 1;
}

static void dial(char *manager, MQCNO *options, MQCD *channel, MQHCONN *connection, RESULT) {
    char said[8192] = "", host[64] = "";
    int port = 1414, on = 1;
#define SAY(...) snprintf(said + strlen(said), sizeof said - strlen(said), __VA_ARGS__)
    SAY("manager=%.*s\nchannel=%.*s\n", trimmed(manager, 48), manager, FIELD(channel->ChannelName));
    SAY("heartbeat=%d\nmax_length=%d\n", channel->HeartbeatInterval, max_length = channel->MaxMsgLength);
    if (options->Version >= 7) SAY("application=%.*s\n", FIELD(options->ApplName));
    /* As in IBM's library, a field beyond its structure's stated version is ignored. */
    if (channel->Version >= 7) SAY("cipher=%.*s\n", FIELD(channel->SSLCipherSpec));
    if (channel->Version >= 7 && channel->SSLPeerNamePtr) SAY("peer=%.*s\n", channel->SSLPeerNameLength, (char *)channel->SSLPeerNamePtr);
    if (channel->Version >= 11) SAY("label=%.*s\n", FIELD(channel->CertificateLabel));
    MQSCO *tls = options->Version >= 4 ? options->SSLConfigPtr : NULL;
    REQUIRE(!tls || IS(tls, "SCO ", 7), MQRC_SCO_ERROR);
    if (tls) SAY("repository=%.*s\n", FIELD(tls->KeyRepository));
    if (tls && tls->Version >= 6 && tls->KeyRepoPasswordPtr) SAY("stash=%.*s\n", tls->KeyRepoPasswordLength, (char *)tls->KeyRepoPasswordPtr);
    MQCSP *login = options->Version >= 5 ? options->SecurityParmsPtr : NULL;
    REQUIRE(!login || IS(login, "CSP ", 3), MQRC_CSP_ERROR);
    if (login && login->AuthenticationType == MQCSP_AUTH_USER_ID_AND_PWD)
        SAY("user=%.*s\npassword=%.*s\n", login->CSPUserIdLength, (char *)login->CSPUserIdPtr, login->CSPPasswordLength, (char *)login->CSPPasswordPtr);

    sscanf(channel->ConnectionName, "%63[^( ](%d)", host, &port);
    struct sockaddr_in address = {AF_INET, htons((uint16_t)port), {inet_addr(host)}, {0}};
    int link = socket(AF_INET, SOCK_STREAM, 0);
    REQUIRE(!strncmp(host, "127.", 4) && !connect(link, (void *)&address, sizeof address), MQRC_HOST_NOT_AVAILABLE);
    setsockopt(link, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    ask(*connection = link, (MQLONG[6]){CONNECT}, said, strlen(said), NULL, 0, code, reason);
}

void MQCONNX(char *manager, MQCNO *options, MQHCONN *connection, RESULT) {
    static MQCD from_table;
    char url[1024], table[4096] = "", *rest = table;
    REQUIRE(IS(options, "CNO ", 8) && !(options->Options & MQCNO_RECONNECT), MQRC_CNO_ERROR);
    /* IBM's redistributable client fails in this way when it has nowhere to keep its files. */
    REQUIRE(getenv("HOME") && !access(getenv("HOME"), W_OK), MQRC_CONNECTION_BROKEN);
    MQCD *channel = options->Version >= 2 ? options->ClientConnPtr : NULL;
    if (channel) {
        REQUIRE(channel->ChannelType == MQCHT_CLNTCONN && channel->TransportType == MQXPT_TCP, MQRC_CD_ERROR);
        REQUIRE(channel->Version != 11 || channel->StrucLength >= MQCD_LENGTH_11, MQRC_CD_ERROR);
        dial(manager, options, channel, connection, code, reason);
        return;
    }
    REQUIRE(options->Version >= 6 && options->CCDTUrlPtr, MQRC_Q_MGR_NAME_ERROR);
    snprintf(url, sizeof url, "%.*s", options->CCDTUrlLength, (char *)options->CCDTUrlPtr);
    REQUIRE(read_table(url, table, sizeof table), MQRC_CCDT_URL_ERROR);
    /* The channels are a group, and the first that connects is taken. */
    *code = MQCC_FAILED, *reason = MQRC_Q_MGR_NOT_AVAILABLE;
    while (*code == MQCC_FAILED && (rest = next_channel(rest, &from_table))) dial(manager, options, &from_table, connection, code, reason);
}

void MQOPEN(MQHCONN connection, void *descriptor, MQLONG options, MQHOBJ *object, RESULT) {
    MQOD *od = descriptor;
    MQLONG request[6] = {OPEN, od->ObjectType, options};
    REQUIRE(IS(od, "OD  ", 4), MQRC_OD_ERROR);
    REQUIRE(__builtin_popcount(options & 7) <= 1 && options & 0x7f, MQRC_OPTIONS_ERROR);
    if (od->ObjectType == MQOT_TOPIC) {
        REQUIRE(od->Version >= 4 && od->ObjectString.VSCCSID == 1208, MQRC_OBJECT_TYPE_ERROR);
        ask(connection, request, od->ObjectString.VSPtr, (size_t)od->ObjectString.VSLength, NULL, 0, code, reason);
    } else {
        char names[100];
        snprintf(names, sizeof names, "%.*s\n%.*s", FIELD(od->ObjectName), FIELD(od->ObjectQMgrName));
        ask(connection, request, names, strlen(names), NULL, 0, code, reason);
    }
    *object = numbers[0];
    if (*code != MQCC_FAILED && od->Version >= 3) memcpy(od->ResolvedQName, data, 48), memcpy(od->ResolvedQMgrName, data + 48, 48);
}

void MQSUB(MQHCONN connection, void *descriptor, MQHOBJ *object, MQHOBJ *subscription, RESULT) {
    MQSD *sd = descriptor;
    REQUIRE(IS(sd, "SD  ", 1), MQRC_SD_ERROR);
    /* The queue of a managed subscription is given back, so none may be given. */
    REQUIRE(*object == 0, MQRC_HOBJ_ERROR);
    MQLONG request[6] = {SUBSCRIBE, sd->SubName.VSLength, sd->Options};
    ask(connection, request, sd->SubName.VSPtr, (size_t)sd->SubName.VSLength, sd->ObjectString.VSPtr, (size_t)sd->ObjectString.VSLength, code, reason);
    *object = *subscription = numbers[0];
}

static size_t length_of(const MQMD *md) { return md->Version == 1 ? MQMD_LENGTH_1 : MQMD_LENGTH_2; }

void MQPUT(MQHCONN connection, MQHOBJ object, void *descriptor, void *put_options, MQLONG length, void *body, RESULT) {
    MQMD *md = descriptor;
    MQPMO *pmo = put_options;
    char whole[MQMD_LENGTH_2] = "";
    REQUIRE(IS(md, "MD  ", 2), MQRC_MD_ERROR);
    REQUIRE(IS(pmo, "PMO ", 3), MQRC_PMO_ERROR);
    REQUIRE(~pmo->Options & (MQPMO_SYNCPOINT | MQPMO_NO_SYNCPOINT) && ~pmo->Options & (MQPMO_ASYNC_RESPONSE | MQPMO_SYNC_RESPONSE), MQRC_OPTIONS_ERROR);
    REQUIRE(md->Expiry > 0 || md->Expiry == -1, MQRC_EXPIRY_ERROR);
    REQUIRE(md->Priority >= -1, MQRC_PRIORITY_ERROR);
    REQUIRE(md->Persistence >= 0 && md->Persistence <= 2, MQRC_PERSISTENCE_ERROR);
    REQUIRE(md->MsgType >= 1 && md->MsgType <= 999999999, MQRC_MSG_TYPE_ERROR);
    REQUIRE((md->MsgType != MQMT_REQUEST && !(md->Report & 0x7e03f03)) || trimmed(md->ReplyToQ, 48), MQRC_MISSING_REPLY_TO_Q);
    REQUIRE(length >= 0 && length <= max_length, MQRC_DATA_LENGTH_ERROR);
    memcpy(whole, md, length_of(md));
    ask(connection, (MQLONG[6]){PUT, object, pmo->Options}, whole, sizeof whole, body, (size_t)length, code, reason);
}

void MQPUT1(MQHCONN connection, void *object_descriptor, void *descriptor, void *put_options, MQLONG length, void *body, RESULT) {
    MQHOBJ object;
    MQLONG ignored;
    MQOPEN(connection, object_descriptor, MQOO_OUTPUT, &object, code, reason);
    if (*code == MQCC_FAILED) return;
    MQPUT(connection, object, descriptor, put_options, length, body, code, reason);
    plain(connection, CLOSE, object, &ignored, &ignored);
}

void MQGET(MQHCONN connection, MQHOBJ object, void *descriptor, void *get_options, MQLONG room, void *body, MQLONG *length, RESULT) {
    MQMD *md = descriptor;
    MQGMO *gmo = get_options;
    char whole[MQMD_LENGTH_2] = "";
    REQUIRE(IS(md, "MD  ", 2), MQRC_MD_ERROR);
    REQUIRE(IS(gmo, "GMO ", 4), MQRC_GMO_ERROR);
    REQUIRE(room <= max_length, MQRC_DATA_LENGTH_ERROR);
    memcpy(whole, md, length_of(md));
    /* Version 1 has no match options, and matches both ids. */
    MQLONG request[6] = {GET, object, gmo->Options, gmo->WaitInterval, gmo->Version >= 2 ? gmo->MatchOptions : 3}, version = md->Version;
    ask(connection, request, whole, sizeof whole, &room, 4, code, reason);
    if (*code == MQCC_FAILED) return;
    memcpy(md, data, length_of(md));
    md->Version = version;
    memcpy(body, data + MQMD_LENGTH_2, (size_t)((*length = numbers[0]) < room ? *length : room));
}

void MQINQ(MQHCONN connection, MQHOBJ object, MQLONG count, MQLONG *selectors, MQLONG room, MQLONG *values, MQLONG name_room, char *name, RESULT) {
    ask(connection, (MQLONG[6]){INQUIRE, object}, selectors, 4 * (size_t)count, NULL, 0, code, reason);
    if (*code == MQCC_FAILED) return;
    memcpy(values, data, 4 * (size_t)(numbers[0] < room ? numbers[0] : room));
    memcpy(name, data + 4 * numbers[0], (size_t)(numbers[1] < name_room ? numbers[1] : name_room));
}

/* It sets one number. */
void MQSET(MQHCONN connection, MQHOBJ object, MQLONG count, MQLONG *selectors, MQLONG room, MQLONG *values, MQLONG name_room, char *name, RESULT) {
    (void)name_room, (void)name;
    REQUIRE(count == 1 && room == 1, MQRC_OPTIONS_ERROR);
    ask(connection, (MQLONG[6]){SET, object, *selectors, *values}, NULL, 0, NULL, 0, code, reason);
}

void MQSTAT(MQHCONN connection, MQLONG type, void *status, RESULT) {
    MQSTS *sts = status;
    REQUIRE(IS(sts, "STAT", 2) && type == 0, MQRC_STS_ERROR);
    plain(connection, STAT, 0, code, reason);
    if (*code == MQCC_FAILED) return;
    sts->Reason = numbers[0], sts->PutSuccessCount = numbers[1], sts->PutFailureCount = numbers[2];
    sts->CompCode = sts->Reason ? MQCC_FAILED : MQCC_OK;
}

void MQCMIT(MQHCONN connection, RESULT) { plain(connection, COMMIT, 0, code, reason); }
void MQBACK(MQHCONN connection, RESULT) { plain(connection, BACK_OUT, 0, code, reason); }
void MQDISC(MQHCONN *connection, RESULT) { plain(*connection, DISCONNECT, 0, code, reason); }
void MQCLOSE(MQHCONN connection, MQHOBJ *object, MQLONG options, RESULT) { (void)options, plain(connection, CLOSE, *object, code, reason); }

/* Loaders insist on the other verbs, but nothing may call them. */
#define UNUSED(verb) void unused_##verb(void) __asm__(#verb); void unused_##verb(void) { abort(); }
UNUSED(MQBEGIN) UNUSED(MQBUFMH) UNUSED(MQCB) UNUSED(MQCONN) UNUSED(MQCRTMH) UNUSED(MQCTL) UNUSED(MQDLTMH) UNUSED(MQDLTMP)
UNUSED(MQINQMP) UNUSED(MQMHBUF) UNUSED(MQSETMP) UNUSED(MQSUBRQ) UNUSED(MQXCNVC)
