package updater

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	healthapi "google.golang.org/grpc/health/grpc_health_v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/numafit/numafit/internal/nrt"
	"github.com/numafit/numafit/internal/sandbox"
	"github.com/numafit/numafit/internal/sandbox/kubelet"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/integration/harness"
)

func rule(group, resource string, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
}

func topologies(verbs ...string) rbacv1.PolicyRule {
	return rule(sandbox.Topologies.Group, sandbox.Topologies.Resource, verbs...)
}

// user returns a user named after the node, once it has the given rights and that of reading nodes.
func (f fixture) user(rules ...rbacv1.PolicyRule) *sandbox.Identity {
	f.T.Helper()
	ctx, rbac, meta := f.T.Context(), f.Client.RbacV1(), metav1.ObjectMeta{Name: f.node.Name}
	_, err := rbac.ClusterRoles().Create(ctx, &rbacv1.ClusterRole{ObjectMeta: meta, Rules: append(rules, rule("", "nodes", "get"))}, metav1.CreateOptions{})
	f.Must(err)
	_, err = rbac.ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta,
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: meta.Name}},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: meta.Name},
	}, metav1.CreateOptions{})
	f.Must(err)
	user, err := f.User(meta.Name)
	f.Must(err)
	f.Eventually(func() error {
		_, err := user.Client.CoreV1().Nodes().Get(ctx, meta.Name, metav1.GetOptions{})
		return err
	})
	return user
}

// putForeignObject leaves what other publishers would, and a label and annotation of an operator's.
func (f fixture) putForeignObject() {
	f.T.Helper()
	f.Must(f.PutTopology(f.T.Context(), &v1alpha2.NodeResourceTopology{
		ObjectMeta: metav1.ObjectMeta{
			Name:   f.node.Name,
			Labels: map[string]string{"team": "infra"},
			Annotations: map[string]string{
				"topology.node.k8s.io/fingerprint": "pfp0v0010000000000000000",
				"k8stopoawareschedwg/rte-update":   "periodic",
				"example.com/note":                 "keep",
			},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Namespace", Name: "nfd", UID: "1"}},
		},
		TopologyPolicies: []string{"RestrictedPodLevel"},
		Attributes:       v1alpha2.AttributeList{{Name: "nodeTopologyPodsFingerprintMethod", Value: "with-exclusive-resources"}},
		Zones:            v1alpha2.ZoneList{{Name: "node-5", Type: "Node"}},
	}))
}

func TestItTakesOverUnderTheRightsOfEachNFDRelease(t *testing.T) {
	for name, c := range map[string]struct {
		rules []rbacv1.PolicyRule
		exact bool
	}{
		"v0.18 updates and cannot watch pods": {[]rbacv1.PolicyRule{topologies("create", "get", "update"), rule("", "pods", "get")}, false},
		"v0.19 updates":                       {[]rbacv1.PolicyRule{topologies("create", "get", "update"), rule("", "pods", "get", "list", "watch")}, true},
		"later ones patch":                    {[]rbacv1.PolicyRule{topologies("create", "patch"), rule("", "pods", "get", "list", "watch")}, true},
	} {
		t.Run(name, func(t *testing.T) {
			f := setUp(t, harness.Zones(8, 8))
			f.putForeignObject()
			p := f.start("-kubeconfig="+f.user(c.rules...).Kubeconfig, "-sleep-interval=200ms")
			f.waitFree("cpu", 8, 8)
			obj := f.object()
			stale := slices.ContainsFunc(obj.Attributes, func(a v1alpha2.AttributeInfo) bool { return a.Name == "nodeTopologyPodsFingerprintMethod" })
			if stale || !maps.Equal(obj.Annotations, map[string]string{"example.com/note": "keep"}) || obj.Labels["team"] != "infra" ||
				len(obj.OwnerReferences) != 1 || obj.OwnerReferences[0].Kind != "Node" ||
				!slices.Equal(obj.TopologyPolicies, []string{"SingleNUMANodeContainerLevel"}) {
				t.Errorf("after the takeover the object is %+v", obj)
			}

			f.run(bigInit())
			f.waitFree("cpu", int64(f.node.Kubelet.FreeCPUs().Size()-8), 8)
			f.Must(f.Dynamic.Resource(sandbox.Topologies).Delete(t.Context(), f.node.Name, metav1.DeleteOptions{}))
			f.waitFor(func(s *nrt.Snapshot) error {
				if s.Exact != c.exact {
					return fmt.Errorf("exact is %t", s.Exact)
				}
				return nil
			})
			f.wantLoggedOnce(p, "the right to list and watch noderesourcetopologies")
			if !c.exact {
				f.wantLoggedOnce(p, "the right to list and watch pods")
			}
		})
	}
}

func TestItTakesOverWhereAChangeOfOwnerNeedsTheRightToDelete(t *testing.T) {
	t.Parallel()
	h := harness.Own(t, sandbox.Options{APIServerFlags: []string{"--enable-admission-plugins=OwnerReferencesPermissionEnforcement"}})
	for verbs, owner := range map[string]string{"patch delete": "Node", "patch": "Namespace", "get update": "Namespace"} {
		f := fixture{h, h.AddNode(harness.Zones(8, 8))}
		f.putForeignObject()
		p := f.start("-kubeconfig=" + f.user(topologies(strings.Fields(verbs)...), rule("", "pods", "list", "watch")).Kubeconfig)
		f.waitReported(f.run(pods.Pinned(f.node.Name, 2)))
		if owners := f.object().OwnerReferences; len(owners) != 1 || owners[0].Kind != owner {
			t.Errorf("with %s the owners are %v, want the %s", verbs, owners, owner)
		}
		if owner != "Node" {
			f.wantLoggedOnce(p, "the right to delete noderesourcetopologies")
		}
	}
}

func TestItAnswersTheProbesOfNFDsOlderCharts(t *testing.T) {
	f := setUp(t, harness.Zones(8, 8))
	command, err := f.node.UpdaterCommand()
	f.Must(err)
	healthPort, err := sandbox.FreePort()
	f.Must(err)
	for i, arg := range command.Args {
		command.Args[i] = strings.Replace(arg, "-port=", "-metrics=", 1)
	}
	command.Args = append(command.Args, "-sleep-interval=3s", "-watch-namespace=*", "-kubelet-state-dir=", "-pods-fingerprint",
		"-ca-file=/certs/ca.crt", "-key-file=/certs/tls.key", "-cert-file=/certs/tls.crt", fmt.Sprint("-grpc-health=", healthPort))
	p := f.Run(command)
	f.waitFree("cpu", 8, 8)
	f.waitScans(p, 0)

	conn, err := grpc.NewClient(fmt.Sprint("127.0.0.1:", healthPort), grpc.WithTransportCredentials(insecure.NewCredentials()))
	f.Must(err)
	defer conn.Close()
	if reply, err := healthapi.NewHealthClient(conn).Check(t.Context(), &healthapi.HealthCheckRequest{}); reply.GetStatus() != healthapi.HealthCheckResponse_SERVING {
		t.Errorf("the health check gives %v and error %v", reply, err)
	}
	f.Must(p.Stop(t.Context()))
}

func TestAHeartbeatGivesWatchersEvents(t *testing.T) {
	f := setUp(t, harness.Zones(8, 8))
	p := f.start("-heartbeat=50ms")
	versions := map[string]bool{}
	f.Eventually(func() error {
		if versions[f.object().ResourceVersion] = true; len(versions) < 4 {
			return fmt.Errorf("the object has had only the versions %v", versions)
		}
		return nil
	})
	f.Must(p.Stop(t.Context()))
	f.start()
	if annotations := f.object().Annotations; len(annotations) > 0 {
		t.Errorf("without the flag the annotations are %v", annotations)
	}
}

func TestOneshot(t *testing.T) {
	f := setUp(t, harness.Zones(8, 8))
	pod := f.run(pods.Pinned("a", 3))
	if status, log := f.exit("--oneshot"); status != 0 {
		t.Fatalf("exit status %d: %s", status, log)
	}
	f.waitReported(pod)

	for flag, want := range map[string]string{
		"-podresources-socket=" + filepath.Join(t.TempDir(), "absent.sock"):       "absent.sock",
		"-kubelet-config-uri=file://" + filepath.Join(t.TempDir(), "absent.yaml"): "absent.yaml",
		"-sysfs=" + t.TempDir():              "no online CPU",
		"-kubeconfig=" + f.user().Kubeconfig: "needs the right to patch, or to get and update",
	} {
		if status, log := f.exit("-oneshot", flag); status != 1 || !strings.Contains(log, want) {
			t.Errorf("with %s: exit status %d and %q, want 1 and %q", flag, status, log, want)
		}
	}
}

func TestTheCommandLine(t *testing.T) {
	f := setUp(t, harness.Zones(8, 8))
	for arg, want := range map[string]struct {
		status int
		output string
	}{
		"stray":                  {2, `unexpected argument "stray"`},
		"-no-such-flag":          {2, "no-such-flag"},
		"--version":              {0, "nrt-updater "},
		"-help":                  {0, "-kubelet-config-uri"},
		"-serve-kubelet-files":   {1, "no socket to serve"},
		"-sleep-interval=-1s":    {1, "negative"},
		"-kubelet-config-uri=/x": {1, "must be file://PATH or https://"},
	} {
		if status, log := f.exit(arg); status != want.status || !strings.Contains(log, want.output) {
			t.Errorf("%s: exit status %d and %q, want %+v", arg, status, log, want)
		}
	}
}

func TestNoPublishPrintsAndNeedsNoCluster(t *testing.T) {
	f := setUp(t, withMemory())
	f.run(pods.Pinned("a", 3))
	config := filepath.Join(t.TempDir(), "updater.conf")
	f.write(config, "excludeList:\r\n  '*': [memory]\r\n  another-node: [cpu]\r\n")
	status, output := f.exit("-oneshot", "-no-publish", "-kubeconfig=", "-config="+config, "-pods-fingerprint=false")
	var obj v1alpha2.NodeResourceTopology
	if err := yaml.UnmarshalStrict([]byte(output), &obj); status != 0 || err != nil {
		t.Fatalf("exit status %d and error %v for %s", status, err, output)
	}
	if r := obj.Zones[0].Resources; len(r) != 1 || r[0].Name != "cpu" || r[0].Available.Value() != 5 || strings.Contains(output, "Fingerprint") {
		t.Errorf("want 5 CPUs in zone 0, no memory and no fingerprint, got %s", output)
	}
	if _, err := f.Topology(t.Context(), f.node.Name); err == nil {
		t.Error("the object was published")
	}
}

func TestWatchNamespaceCountsOnlyItsOwnPods(t *testing.T) {
	f := setUp(t, harness.Zones(8, 8))
	other := harness.Attach(t, f.Cluster).Create(pods.Pinned(f.node.Name, 2, pods.OnNode(f.node.Name)))
	t.Cleanup(func() { f.Must(f.ForceDelete(context.WithoutCancel(t.Context()), other)) })
	f.WaitRunning(other)
	own := f.run(pods.Pinned("own", 3))
	f.start("-watch-namespace=" + f.Namespace)
	f.waitReported(own)
	f.waitFree("cpu", 5, 8)
}

func TestPublishFeatures(t *testing.T) {
	spec := harness.Zones(8, 8)
	spec.Config.TopologyOptions = map[string]string{"prefer-closest-numa-nodes": "True"}
	f := setUp(t, spec)
	command, err := f.node.UpdaterCommand(eventsOnly, "-publish-features")
	f.Must(err)
	command.Env = append(command.Env, "KUBERNETES_NAMESPACE="+f.Namespace)
	f.Run(command)

	features := f.Dynamic.Resource(schema.GroupVersionResource{Group: "nfd.k8s-sigs.io", Version: "v1alpha1", Resource: "nodefeatures"})
	want := map[string]string{
		"zones": "2", "cpu_zones": "2", "cpus_per_zone": "8", "threads_per_core": "1", "smt": "false",
		"topology_policy": "single-numa-node", "topology_scope": "container", "cpu_policy": "static", "memory_policy": "None",
		"option.prefer-closest-numa-nodes": "true",
	}
	published := func() error {
		list, err := features.List(t.Context(), metav1.ListOptions{LabelSelector: "nfd.node.kubernetes.io/node-name=" + f.node.Name})
		if err != nil || len(list.Items) != 1 {
			return errors.Join(errors.New("not one NodeFeature"), err)
		}
		got, _, err := unstructured.NestedStringMap(list.Items[0].Object, "spec", "features", "attributes", "numafit.topology", "elements")
		if !maps.Equal(got, want) {
			return fmt.Errorf("the elements are %v, want %v", got, want)
		}
		return err
	}
	f.Eventually(published)

	config := f.node.Kubelet.Config()
	config.TopologyOptions, config.TopologyScope = nil, kubelet.ScopePod
	f.Must(f.node.Restart(t.Context(), config))
	delete(want, "option.prefer-closest-numa-nodes")
	want["topology_scope"] = "pod"
	f.Eventually(published)
}
