/* libh2o on its own event loop: HTTP/1.1 and HTTP/2 on 127.0.0.1:8080, with constant bodies.
 *
 * Usage: libh2o [PEM]   With a file that holds a key and its certificate, it speaks TLS. */

#define H2O_USE_LIBUV 0

#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <h2o.h>
#include <netinet/tcp.h>
#include <signal.h>

/* A connection is idle while the other servers have their turns, and the defaults are 10 s. */
enum { IDLE_MILLISECONDS = 75000 };

struct fixed_reply {
    h2o_handler_t handler;
    h2o_iovec_t type, body;
};

static int answer(h2o_handler_t *handler, h2o_req_t *request) {
    static h2o_generator_t no_more_to_come;
    struct fixed_reply *reply = (struct fixed_reply *)handler;
    request->res.status = 200;
    request->res.reason = "OK";
    request->res.content_length = reply->body.len;
    h2o_add_header(&request->pool, &request->res.headers, H2O_TOKEN_CONTENT_TYPE, NULL,
                   reply->type.base, reply->type.len);
    h2o_start_response(request, &no_more_to_come);
    h2o_send(request, &reply->body, 1, H2O_SEND_STATE_FINAL);
    return 0;
}

static void add_route(h2o_hostconf_t *host, const char *path, const char *type, const char *body) {
    h2o_pathconf_t *route = h2o_config_register_path(host, path, 0);
    struct fixed_reply *reply = (struct fixed_reply *)h2o_create_handler(route, sizeof *reply);
    reply->handler.on_req = answer;
    reply->type = h2o_iovec_init(type, strlen(type));
    reply->body = h2o_iovec_init(body, strlen(body));
}

static SSL_CTX *load_tls(const char *pem) {
    SSL_CTX *tls = SSL_CTX_new(TLS_server_method());
    if (tls == NULL || SSL_CTX_use_certificate_chain_file(tls, pem) != 1 ||
        SSL_CTX_use_PrivateKey_file(tls, pem, SSL_FILETYPE_PEM) != 1)
        errx(1, "%s does not hold a key and its certificate", pem);
    SSL_CTX_set_mode(tls, SSL_MODE_RELEASE_BUFFERS);
    h2o_ssl_register_alpn_protocols(tls, h2o_http2_alpn_protocols);
    return tls;
}

static int open_listener(void) {
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(8080), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    if (listener < 0 || setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0 ||
        bind(listener, (struct sockaddr *)&address, sizeof address) != 0 ||
        listen(listener, 4096) != 0)
        err(1, "cannot listen on 127.0.0.1:8080");
    return listener;
}

static void accept_all(h2o_socket_t *listener, const char *error) {
    if (error != NULL)
        errx(1, "the listener failed: %s", error);
    h2o_socket_t *connection;
    while ((connection = h2o_evloop_socket_accept(listener)) != NULL)
        h2o_accept(listener->data, connection);
}

int main(int argc, char **argv) {
    signal(SIGPIPE, SIG_IGN);

    h2o_globalconf_t config;
    h2o_config_init(&config);
    config.http1.req_timeout = config.http2.idle_timeout = IDLE_MILLISECONDS;
    h2o_hostconf_t *host = h2o_config_register_host(&config, h2o_iovec_init(H2O_STRLIT("*")), 65535);
    add_route(host, "/json", "application/json", "{\"message\":\"Hello, World!\"}");
    add_route(host, "/plaintext", "text/plain", "Hello, World!");

    h2o_context_t context;
    h2o_context_init(&context, h2o_evloop_create(), &config);
    h2o_accept_ctx_t acceptor = {
        .ctx = &context, .hosts = config.hosts, .ssl_ctx = argc > 1 ? load_tls(argv[1]) : NULL};
    h2o_socket_t *listener =
        h2o_evloop_socket_create(context.loop, open_listener(), H2O_SOCKET_FLAG_DONT_READ);
    listener->data = &acceptor;
    h2o_socket_read_start(listener, accept_all);

    while (h2o_evloop_run(context.loop, INT32_MAX) == 0 || errno == EINTR)
        continue;
    err(1, "the event loop failed");
}
