package main

import (
	"context"
	"net"
	"os"
	"path/filepath"

	"google.golang.org/grpc"
	dra "k8s.io/kubelet/pkg/apis/dra/v1"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

const (
	driverName   = "pci.example.com"
	driverSocket = "/var/lib/kubelet/plugins_registry/pci.sock"
)

// serveDriver is the part of a DRA driver that lets the kubelet start a pod. It prepares nothing,
// and the test publishes its devices. Every kubelet finds the socket by itself.
func serveDriver() error {
	if err := os.MkdirAll(filepath.Dir(driverSocket), 0o750); err != nil {
		return err
	}
	listener, err := net.Listen("unix", driverSocket)
	if err != nil {
		return err
	}
	server := grpc.NewServer()
	registration.RegisterRegistrationServer(server, driver{})
	dra.RegisterDRAPluginServer(server, driver{})
	return server.Serve(listener)
}

type driver struct {
	registration.UnimplementedRegistrationServer
	dra.UnimplementedDRAPluginServer
}

func (driver) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{Type: registration.DRAPlugin, Name: driverName, Endpoint: driverSocket, SupportedVersions: []string{dra.DRAPluginService}}, nil
}

func (driver) NotifyRegistrationStatus(context.Context, *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	return &registration.RegistrationStatusResponse{}, nil
}

func (driver) NodePrepareResources(_ context.Context, request *dra.NodePrepareResourcesRequest) (*dra.NodePrepareResourcesResponse, error) {
	response := &dra.NodePrepareResourcesResponse{Claims: map[string]*dra.NodePrepareResourceResponse{}}
	for _, claim := range request.GetClaims() {
		response.Claims[claim.GetUid()] = &dra.NodePrepareResourceResponse{}
	}
	return response, nil
}

func (driver) NodeUnprepareResources(_ context.Context, request *dra.NodeUnprepareResourcesRequest) (*dra.NodeUnprepareResourcesResponse, error) {
	response := &dra.NodeUnprepareResourcesResponse{Claims: map[string]*dra.NodeUnprepareResourceResponse{}}
	for _, claim := range request.GetClaims() {
		response.Claims[claim.GetUid()] = &dra.NodeUnprepareResourceResponse{}
	}
	return response, nil
}
