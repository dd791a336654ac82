// client SCHEME ADDRESS: Go's HTTP/2 client against async_service. SSL_CERT_FILE names the root.
package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"sync"
	"time"
)

func main() {
	scheme, address, network := os.Args[1], os.Args[2], "tcp"
	base := scheme + "://" + address
	if scheme == "unix" {
		base, network = "http://localhost", "unix"
	}
	transport := &http.Transport{
		Protocols:             new(http.Protocols),
		ExpectContinueTimeout: time.Minute,
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			return net.Dial(network, address)
		},
	}
	transport.Protocols.SetHTTP2(true)
	transport.Protocols.SetUnencryptedHTTP2(true)

	ask := func(request *http.Request, err error) []byte {
		check(err)
		response, err := transport.RoundTrip(request)
		check(err)
		defer response.Body.Close()
		if response.StatusCode != 200 || response.ProtoMajor != 2 {
			log.Fatalf("%s: %s over %s", request.URL, response.Status, response.Proto)
		}
		body, err := io.ReadAll(response.Body)
		check(err)
		return body
	}

	// The body has no stated length, waits for a 100, and ends in trailers.
	upload, err := http.NewRequest("POST", base+"/count", io.MultiReader(bytes.NewReader(make([]byte, 3e6))))
	check(err)
	upload.Header.Set("Expect", "100-continue")
	upload.Trailer = http.Header{"Sum": {"0"}}
	if count := string(ask(upload, nil)); count != "3000000" {
		log.Fatalf("the server has counted %s bytes", count)
	}
	if size := len(ask(http.NewRequest("GET", base+"/stream/3000000", nil))); size != 3e6 {
		log.Fatalf("the download has %d bytes", size)
	}
	var calls sync.WaitGroup
	for range 150 {
		calls.Add(1)
		go func() {
			defer calls.Done()
			ask(http.NewRequest("GET", base+"/sleep/50", nil))
		}()
	}
	calls.Wait()
	fmt.Println("all answered")
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
