package dra

import (
	"strings"

	v1 "k8s.io/api/core/v1"
)

// OpenClaims names the claims that would have to be allocated on a node, for a message.
func (r *Request) OpenClaims(node *v1.Node) string {
	var labels []string
	for _, c := range r.claimsOn(node) {
		if c.Status.Allocation == nil {
			labels = append(labels, c.label)
		}
	}
	return strings.Join(labels, " and ")
}
