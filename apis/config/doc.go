// Package config defines the arguments of the NodeResourceTopologyMatch
// plugin, in version v1 of the kubescheduler.config.k8s.io API.
//
// Importing the package registers the arguments with kube-scheduler, which
// then decodes them strictly and applies their defaults.
//
// +k8s:deepcopy-gen=package
package config
