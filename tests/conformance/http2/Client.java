// java Client.java ADDRESS: the JDK's client against async_service, over TLS. It has no other way to HTTP/2
// than ALPN and `Upgrade: h2c`.

import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;

public class Client {
    private static final HttpClient CLIENT = HttpClient.newHttpClient();

    public static void main(String[] arguments) {
        URI base = URI.create("https://" + arguments[0]);
        var upload = HttpRequest.newBuilder(base.resolve("/count"))
                .POST(HttpRequest.BodyPublishers.ofByteArray(new byte[3_000_000]));
        check(ask(upload).join().equals("3000000"), "the upload is miscounted");
        var download = HttpRequest.newBuilder(base.resolve("/stream/3000000"));
        check(ask(download).join().length() == 3_000_000, "the download is cut short");
        var calls = Stream.generate(() -> ask(HttpRequest.newBuilder(base.resolve("/sleep/50"))));
        calls.limit(150).toList().forEach(CompletableFuture::join);
        System.out.println("all answered");
    }

    private static CompletableFuture<String> ask(HttpRequest.Builder request) {
        return CLIENT.sendAsync(request.build(), HttpResponse.BodyHandlers.ofString()).thenApply(response -> {
            boolean isRight = response.statusCode() == 200 && response.version() == HttpClient.Version.HTTP_2;
            check(isRight, response + " over " + response.version());
            return response.body();
        });
    }

    private static void check(boolean holds, String otherwise) {
        if (!holds) {
            throw new AssertionError(otherwise);
        }
    }
}
