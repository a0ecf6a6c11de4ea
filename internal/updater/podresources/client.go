// Package podresources is a client of the kubelet's podresources service that notices restarts.
package podresources

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"
)

const (
	callTimeout = 5 * time.Second
	// maxReply is above gRPC's default, which a node with thousands of devices passes.
	maxReply = 32 << 20
)

// Client connects on demand. It is not safe for concurrent use.
type Client struct {
	// Socket is the service's path.
	Socket string
	// Spare, if set, is tried when Socket exists and nobody listens on it.
	Spare string
	// OnDisconnect, if set, is called from another goroutine when a connection ends.
	OnDisconnect func()

	conn        *grpc.ClientConn
	connections int
}

// Connections counts the connections made so far. While it stays the same, so does the kubelet's process.
func (c *Client) Connections() int { return c.connections }

// Lost reports whether the connection that brought Connections to this count has ended.
func (c *Client) Lost(connection int) bool { return c.conn == nil || c.connections != connection }

// List returns the kubelet's active pods.
func (c *Client) List(ctx context.Context, request *api.ListPodResourcesRequest) (*api.ListPodResourcesResponse, error) {
	reply := &api.ListPodResourcesResponse{}
	return reply, c.call(ctx, api.PodResourcesLister_List_FullMethodName, request, reply)
}

// GetAllocatableResources returns what the kubelet's managers can give out, in use or not.
func (c *Client) GetAllocatableResources(ctx context.Context, request *api.AllocatableResourcesRequest) (*api.AllocatableResourcesResponse, error) {
	reply := &api.AllocatableResourcesResponse{}
	return reply, c.call(ctx, api.PodResourcesLister_GetAllocatableResources_FullMethodName, request, reply)
}

// Close ends the connection, if there is one. The next call makes another.
func (c *Client) Close() {
	if c.conn != nil {
		_ = c.conn.Close() // It fails only if it is closed already.
		c.conn = nil
	}
}

func (c *Client) call(ctx context.Context, method string, request, reply any) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if c.conn == nil {
		if err := c.connect(ctx); err != nil {
			return fmt.Errorf("connecting to podresources: %w", err)
		}
		defer c.watch(c.conn)
	}
	err := c.conn.Invoke(ctx, method, request, reply, grpc.MaxCallRecvMsgSize(maxReply))
	if err == nil {
		return nil
	}
	if code := status.Code(err); code == codes.Unavailable || code == codes.DeadlineExceeded {
		c.Close()
	}
	return fmt.Errorf("calling podresources at %s: %w", c.Socket, err)
}

// connect gives gRPC one socket and no more. Left to reconnect by itself, it would hide a restart of the
// kubelet, and would wait out a back-off of its own before it tried.
func (c *Client) connect(ctx context.Context) error {
	var dialer net.Dialer
	socket, err := dialer.DialContext(ctx, "unix", c.Socket)
	if errors.Is(err, syscall.ECONNREFUSED) && c.Spare != "" {
		if spare, spareErr := dialer.DialContext(ctx, "unix", c.Spare); spareErr == nil {
			socket, err = spare, nil
		}
	}
	if err != nil {
		return err
	}
	once := make(chan net.Conn, 1)
	once <- socket
	close(once)
	c.conn, err = grpc.NewClient("passthrough:///localhost",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithIdleTimeout(0),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			if socket, ok := <-once; ok {
				return socket, nil
			}
			return nil, errors.New("the kubelet closed the connection")
		}))
	if err != nil {
		return errors.Join(err, socket.Close())
	}
	c.connections++
	return nil
}

func (c *Client) watch(conn *grpc.ClientConn) {
	if c.OnDisconnect == nil || conn.GetState() == connectivity.Shutdown {
		return
	}
	go func() {
		conn.WaitForStateChange(context.Background(), connectivity.Ready)
		c.OnDisconnect()
	}()
}
