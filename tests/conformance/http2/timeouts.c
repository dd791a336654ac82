// timeouts URL ROOT: a slow call to async_service, on one libcurl connection with calls that time out.

#include <curl/curl.h>
#include <stdio.h>

enum { RUDE_USERS = 100, DEADLINE_MS = 50 };

static CURLM *multi;
static const char *base, *root;

static size_t discard(char *data, size_t size, size_t count, void *unused) {
    return size * count;
}

static CURL *start(const char *path, long timeout_ms) {
    char url[200];
    snprintf(url, sizeof url, "%s%s", base, path);
    CURL *call = curl_easy_init();
    curl_easy_setopt(call, CURLOPT_URL, url);
    curl_easy_setopt(call, CURLOPT_CAINFO, root);
    curl_easy_setopt(call, CURLOPT_PIPEWAIT, 1L);
    curl_easy_setopt(call, CURLOPT_TIMEOUT_MS, timeout_ms);
    curl_easy_setopt(call, CURLOPT_WRITEFUNCTION, discard);
    curl_multi_add_handle(multi, call);
    return call;
}

int main(int argc, char **argv) {
    base = argv[1];
    root = argv[2];
    multi = curl_multi_init();
    curl_multi_setopt(multi, CURLMOPT_MAX_HOST_CONNECTIONS, 1L);
    curl_multi_setopt(multi, CURLMOPT_MAX_CONCURRENT_STREAMS, 256L);
    CURL *slow = start("/sleep/5000", 60000);
    // The rude users begin once this call has shown that the connection is open.
    CURL *first = start("/json", 60000);
    for (long timeouts = 0;;) {
        int count;
        curl_multi_perform(multi, &count);
        for (CURLMsg *message; (message = curl_multi_info_read(multi, &count));) {
            CURL *call = message->easy_handle;
            CURLcode result = message->data.result;
            if (call == slow) {
                long status;
                curl_easy_getinfo(call, CURLINFO_RESPONSE_CODE, &status);
                if (result != CURLE_OK || status != 200) {
                    fprintf(stderr, "the slow call: %s, status %ld\n", curl_easy_strerror(result), status);
                    return 1;
                }
                printf("all answered beside %ld rude calls\n", timeouts);
                return 0;
            }
            timeouts += result == CURLE_OPERATION_TIMEDOUT;
            curl_multi_remove_handle(multi, call);
            if (call == first) {
                for (int user = 0; user < RUDE_USERS; user++) start("/sleep/60000", DEADLINE_MS);
            } else {
                curl_easy_cleanup(call);
                start("/sleep/60000", DEADLINE_MS);
            }
        }
        curl_multi_poll(multi, NULL, 0, 5, NULL);
    }
}
