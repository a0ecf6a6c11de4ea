package podresources

import (
	"context"
	"net"
	"os"
	"testing"
	"time"

	"google.golang.org/grpc"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"
)

type emptyKubelet struct {
	api.UnimplementedPodResourcesListerServer
}

func (emptyKubelet) List(context.Context, *api.ListPodResourcesRequest) (*api.ListPodResourcesResponse, error) {
	return &api.ListPodResourcesResponse{}, nil
}

// serve leaves its socket behind when it is stopped, as a bind mount of the file does.
func serve(t *testing.T, path string) *grpc.Server {
	t.Helper()
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		t.Fatal(err)
	}
	listener.SetUnlinkOnClose(false)
	server := grpc.NewServer()
	api.RegisterPodResourcesListerServer(server, emptyKubelet{})
	go func() { _ = server.Serve(listener) }() // It fails only by being stopped.
	t.Cleanup(server.Stop)
	return server
}

func TestARestartIsNoticedAndADeadSocketPassedOver(t *testing.T) {
	// A socket's path must be short.
	t.Chdir(t.TempDir())
	gone := make(chan struct{}, 2)
	client := Client{Socket: "mounted.sock", Spare: "live.sock", OnDisconnect: func() { gone <- struct{}{} }}
	defer client.Close()
	expect := func(works bool, connections int) {
		t.Helper()
		if _, err := client.List(t.Context(), &api.ListPodResourcesRequest{}); (err == nil) != works || client.Connections() != connections {
			t.Fatalf("got error %v after %d connections, want success %t after %d", err, client.Connections(), works, connections)
		}
	}
	serve(t, client.Spare)
	expect(false, 0)
	first := serve(t, client.Socket)
	expect(true, 1)
	expect(true, 1)

	first.Stop()
	select {
	case <-gone:
	case <-time.After(time.Minute):
		t.Fatal("the end of the connection was not noticed")
	}
	expect(false, 1)
	if _, err := os.Stat(client.Socket); err != nil {
		t.Fatal(err)
	}
	expect(true, 2)
}
