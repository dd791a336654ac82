// client ADDRESS [STOP_FILE]: quic-go's client against async_service. SSL_CERT_FILE names the root.
// With a STOP_FILE, it goes on with POSTs until that exists, and repeats none itself.
package main

import (
	"bytes"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"
	"sync"

	"github.com/quic-go/quic-go/http3"
)

func main() {
	base, transport := "https://"+os.Args[1], &http3.Transport{}
	defer transport.Close()

	ask := func(request *http.Request, err error) string {
		check(err)
		response, err := transport.RoundTrip(request)
		check(err)
		defer response.Body.Close()
		if response.StatusCode != 200 {
			log.Fatalf("%s: %s", request.URL, response.Status)
		}
		body, err := io.ReadAll(response.Body)
		check(err)
		return string(body)
	}

	// The body has no stated length, and ends in trailers.
	upload, err := http.NewRequest("POST", base+"/count", io.MultiReader(bytes.NewReader(make([]byte, 3e6))))
	check(err)
	upload.Header.Set("Expect", "100-continue")
	upload.Trailer = http.Header{"Sum": {"0"}}
	if count := ask(upload, nil); count != "3000000" {
		log.Fatalf("the server has counted %s bytes", count)
	}
	if size := len(ask(http.NewRequest("GET", base+"/stream/3000000", nil))); size != 3e6 {
		log.Fatalf("the download has %d bytes", size)
	}
	var calls sync.WaitGroup
	for range 150 {
		calls.Go(func() { ask(http.NewRequest("GET", base+"/sleep/50", nil)) })
	}
	calls.Wait()

	for range 8 {
		calls.Go(func() {
			for len(os.Args) > 2 && !exists(os.Args[2]) {
				if count := ask(http.NewRequest("POST", base+"/count", strings.NewReader("hello"))); count != "5" {
					log.Fatalf("the server has counted %s bytes", count)
				}
				ask(http.NewRequest("GET", base+"/sleep/20", nil))
			}
		})
	}
	calls.Wait()
	fmt.Println("all answered")
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
