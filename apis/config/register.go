package config

import (
	"k8s.io/apimachinery/pkg/runtime"
	internal "k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/scheme"
	v1 "k8s.io/kubernetes/pkg/scheduler/apis/config/v1"
)

// kube-scheduler decodes with one scheme, and defaults and converts with
// another. One struct serves as both the v1 and the internal version, so
// there is nothing to convert.
func init() {
	for _, s := range []*runtime.Scheme{scheme.Scheme, v1.GetPluginArgConversionScheme()} {
		s.AddKnownTypes(v1.SchemeGroupVersion, &NodeResourceTopologyMatchArgs{})
		s.AddKnownTypes(internal.SchemeGroupVersion, &NodeResourceTopologyMatchArgs{})
		s.AddTypeDefaultingFunc(&NodeResourceTopologyMatchArgs{}, func(obj any) {
			if args, ok := obj.(*NodeResourceTopologyMatchArgs); ok {
				args.Default()
			}
		})
	}
}
