package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
)

const (
	resourceName   = "example.com/gpu"
	endpoint       = "gpu.sock"
	zones          = 2
	devicesPerZone = 2
)

// servePlugin registers with the kubelet and serves it until it restarts, which it shows by
// deleting the plugin's socket.
func servePlugin() error {
	socket := filepath.Join(api.DevicePluginPath, endpoint)
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	defer listener.Close()
	server := grpc.NewServer()
	defer server.Stop()
	api.RegisterDevicePluginServer(server, plugin{})
	go func() { _ = server.Serve(listener) }() // It fails only by being stopped.

	if err := register(); err != nil {
		return err
	}
	for {
		time.Sleep(500 * time.Millisecond)
		if _, err := os.Stat(socket); err != nil {
			return err
		}
	}
}

func register() error {
	conn, err := grpc.NewClient("unix://"+api.KubeletSocket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = api.NewRegistrationClient(conn).Register(context.Background(),
		&api.RegisterRequest{Version: api.Version, Endpoint: endpoint, ResourceName: resourceName})
	return err
}

// plugin offers devices that are nothing but their names, which a container finds in $GPUS.
type plugin struct {
	api.UnimplementedDevicePluginServer
}

func (plugin) GetDevicePluginOptions(context.Context, *api.Empty) (*api.DevicePluginOptions, error) {
	return &api.DevicePluginOptions{}, nil
}

func (plugin) ListAndWatch(_ *api.Empty, stream api.DevicePlugin_ListAndWatchServer) error {
	list := &api.ListAndWatchResponse{}
	for zone := range int64(zones) {
		for i := range devicesPerZone {
			list.Devices = append(list.Devices, &api.Device{
				ID: fmt.Sprintf("zone%d-gpu%d", zone, i), Health: api.Healthy,
				Topology: &api.TopologyInfo{Nodes: []*api.NUMANode{{ID: zone}}},
			})
		}
	}
	if err := stream.Send(list); err != nil {
		return err
	}
	<-stream.Context().Done()
	return nil
}

func (plugin) Allocate(_ context.Context, request *api.AllocateRequest) (*api.AllocateResponse, error) {
	response := &api.AllocateResponse{}
	for _, c := range request.GetContainerRequests() {
		response.ContainerResponses = append(response.ContainerResponses,
			&api.ContainerAllocateResponse{Envs: map[string]string{"GPUS": strings.Join(c.GetDevicesIds(), ",")}})
	}
	return response, nil
}
