// Command agent runs inside the test guest. It is the device plugin and the DRA driver, it stands in
// for kube-proxy on the way to the API server, and it runs the test's shell commands.
package main

import (
	"flag"
	"io"
	"log"
	"net"
	"net/http"
	"os/exec"
	"time"
)

func main() {
	control := flag.String("control", "", "address on which to take commands; without it the agent only forwards")
	from := flag.String("listen", "", "address whose connections to forward")
	to := flag.String("forward", "", "address to forward them to")
	flag.Parse()

	if *control == "" {
		log.Fatal(forward(*from, *to))
	}
	go func() { log.Fatal(forward(*from, *to)) }()
	go func() { log.Fatal(http.ListenAndServe(*control, http.HandlerFunc(runScript))) }()
	go func() { log.Fatal(serveDriver()) }()
	for {
		// Registering fails while the kubelet is down.
		if err := servePlugin(); err != nil {
			log.Print("device plugin: ", err)
			time.Sleep(time.Second)
		}
	}
}

// runScript feeds the request's body to a shell, and replies with its output.
func runScript(w http.ResponseWriter, r *http.Request) {
	shell := exec.CommandContext(r.Context(), "sh", "-e")
	shell.Stdin = r.Body
	output, err := shell.CombinedOutput()
	if err != nil {
		w.WriteHeader(http.StatusInternalServerError)
	}
	if _, err := w.Write(output); err != nil {
		log.Print("replying: ", err)
	}
}

func forward(from, to string) error {
	listener, err := net.Listen("tcp", from)
	if err != nil {
		return err
	}
	for {
		client, err := listener.Accept()
		if err != nil {
			return err
		}
		go splice(client, to)
	}
}

// splice ends with either side's connection, whatever the cause.
func splice(client net.Conn, to string) {
	defer client.Close()
	server, err := net.Dial("tcp", to)
	if err != nil {
		log.Print("forwarding: ", err)
		return
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, client)
	}()
	_, _ = io.Copy(client, server)
}
