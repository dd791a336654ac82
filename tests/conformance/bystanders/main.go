// Rude users, and a bystander whose calls share an HTTP/2 connection with theirs.
//
//	bystanders proxy LISTEN UPSTREAM    Go's ReverseProxy, with one HTTP/2 connection to UPSTREAM
//	bystanders http ADDRESS RUDENESS    users of a proxy that is in front of async_service
//	bystanders grpc ADDRESS RUDENESS    users of one grpc-go channel to the grpc example
//
// RUDENESS is cancels, repeats or control.
package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

const (
	slowCall  = 5 * time.Second
	deadline  = 10 * time.Millisecond
	rudeUsers = 50
)

// HPACK sends each repeat of this value as one byte.
var note = strings.Repeat("n", 3500)

// The calls of one scene. Only those of the bystander have to succeed.
type scene struct {
	slow  func() error
	short func() error
	rude  func()
}

func main() {
	switch mode, address, last := os.Args[1], os.Args[2], os.Args[3]; mode {
	case "proxy":
		serveProxy(address, last)
	case "http":
		play(httpScene(address, last))
	case "grpc":
		play(grpcScene(address, last))
	}
}

func play(calls scene) {
	check("the first call", calls.short())
	var over atomic.Bool
	var rudeCalls atomic.Int64
	var users sync.WaitGroup
	repeat := func(call func()) {
		users.Add(1)
		go func() {
			defer users.Done()
			time.Sleep(100 * time.Millisecond)
			for !over.Load() {
				call()
			}
		}()
	}
	for range rudeUsers {
		repeat(func() {
			calls.rude()
			rudeCalls.Add(1)
		})
	}
	var longest time.Duration
	repeat(func() {
		start := time.Now()
		check("a short call", calls.short())
		longest = max(longest, time.Since(start))
		time.Sleep(20 * time.Millisecond)
	})
	check("the slow call", calls.slow())
	over.Store(true)
	users.Wait()
	fmt.Printf("all answered beside %d rude calls; the slowest short call took %v\n", rudeCalls.Load(), longest)
}

func serveProxy(listen, upstream string) {
	transport := &http.Transport{Protocols: new(http.Protocols), MaxConnsPerHost: 1}
	transport.Protocols.SetUnencryptedHTTP2(true)
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: upstream})
	proxy.Transport = transport
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	log.Fatal(http.ListenAndServe(listen, proxy))
}

func httpScene(address, rudeness string) scene {
	// The request is written by hand, since Go's client would refuse a control byte.
	get := func(path, headers string, patience time.Duration) error {
		socket, err := net.Dial("tcp", address)
		if err != nil {
			return err
		}
		// A reset leaves no port waiting, and makes a proxy cancel the request.
		socket.(*net.TCPConn).SetLinger(0)
		defer socket.Close()
		socket.SetDeadline(time.Now().Add(patience))
		fmt.Fprintf(socket, "GET %s HTTP/1.1\r\nHost: site\r\n%s\r\n", path, headers)
		response, err := http.ReadResponse(bufio.NewReader(socket), nil)
		if err != nil {
			return err
		}
		if response.StatusCode != 200 {
			return fmt.Errorf("%s", response.Status)
		}
		_, err = io.ReadAll(response.Body)
		return err
	}
	return scene{
		slow:  func() error { return get(fmt.Sprint("/sleep/", slowCall.Milliseconds()), "", time.Minute) },
		short: func() error { return get("/json", "", time.Minute) },
		rude: map[string]func(){
			"cancels": func() { get("/sleep/60000", "", deadline) },
			"repeats": func() { get("/json", strings.Repeat("X-Note: "+note+"\r\n", 16), time.Minute) },
			"control": func() { get("/json", "X-Note: a\x01b\r\n", time.Minute) },
		}[rudeness],
	}
}

func grpcScene(address, rudeness string) scene {
	channel, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	check("the channel", err)
	// These wrappers have the wire format of Note and Length.
	say := func(ctx context.Context) error {
		return channel.Invoke(ctx, "/echo.Echo/Say", wrapperspb.String("hello"), new(wrapperspb.StringValue))
	}
	count := func(ctx context.Context, pause time.Duration) error {
		stream, err := channel.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true}, "/echo.Echo/Count")
		if err != nil {
			return err
		}
		stream.SendMsg(wrapperspb.String("hello"))
		time.Sleep(pause)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		stream.CloseSend()
		return stream.RecvMsg(new(wrapperspb.UInt64Value))
	}
	repeats := metadata.MD{}
	for range 16 {
		repeats.Append("x-note", note)
	}
	return scene{
		slow:  func() error { return count(context.Background(), slowCall) },
		short: func() error { return say(context.Background()) },
		rude: map[string]func(){
			"cancels": func() {
				ctx, cancel := context.WithTimeout(context.Background(), deadline/2)
				defer cancel()
				count(ctx, deadline)
			},
			"repeats": func() { say(metadata.NewOutgoingContext(context.Background(), repeats)) },
		}[rudeness],
	}
}

func check(what string, err error) {
	if err != nil {
		log.Fatalf("%s: %v", what, err)
	}
}
