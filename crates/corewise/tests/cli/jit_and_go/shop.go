// A net/http server that spends three quarters of a request's time in priceItems, which the compiler inlines.
package main

import (
	"fmt"
	"log"
	"net/http"
	"os"
)

const unit = 100_000

func priceItems(sum int) int {
	for item := 0; item < 3*unit; item++ {
		sum = sum*sum + item
	}
	return sum
}

func checkStock(sum int) int {
	for item := 0; item < unit; item++ {
		sum = sum*sum + item
	}
	return sum
}

func loadCart(seed int) int {
	return priceItems(seed) + 1
}

func renderPage(seed int) int {
	return loadCart(seed) ^ checkStock(seed)
}

func serveCart(response http.ResponseWriter, request *http.Request) {
	fmt.Fprint(response, renderPage(len(request.URL.Path)))
}

func main() {
	log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Args[1], http.HandlerFunc(serveCart)))
}
