// A server on the JDK's HTTP framework that spends three quarters of a request's time in priceItems.
package shop;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetSocketAddress;

public class Shop {
    static final int UNIT = 100_000;

    static int priceItems(int sum) {
        for (int item = 0; item < 3 * UNIT; item++) sum = sum * sum + item;
        return sum;
    }

    static int checkStock(int sum) {
        for (int item = 0; item < UNIT; item++) sum = sum * sum + item;
        return sum;
    }

    static int loadCart(int seed) {
        return priceItems(seed) + 1;
    }

    static int renderPage(int seed) {
        return loadCart(seed) ^ checkStock(seed);
    }

    static void serveCart(HttpExchange exchange) throws IOException {
        byte[] page = Integer.toString(renderPage(exchange.hashCode())).getBytes();
        exchange.sendResponseHeaders(200, page.length);
        exchange.getResponseBody().write(page);
        exchange.close();
    }

    public static void main(String[] arguments) throws IOException {
        System.setProperty("sun.net.httpserver.nodelay", "true");
        HttpServer server = HttpServer.create(new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0])), 512);
        server.createContext("/", Shop::serveCart);
        server.start();
    }
}
