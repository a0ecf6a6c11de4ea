package cache_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/internal/sandbox/pods"
	"github.com/numafit/numafit/test/fixture"
)

func TestEveryObjectOfANodeLeadsToItsCurrentVerdict(t *testing.T) {
	n := fixture.New(t, cache.Options{}, 4, 4)
	random, topology := rand.New(rand.NewPCG(1, 2)), n.Decode(n.Scan())
	objects, passes, refusals := []*v1.Node{fixture.OldNode()}, 0, 0
	occupants := map[string][]*v1.Pod{}
	for step := range 4000 {
		name := fmt.Sprint("node-", random.IntN(30))
		switch random.IntN(8) {
		case 0, 1:
			obj := fixture.OldNode()
			obj.Name, topology.Node = name, name
			objects = append(objects, obj)
			n.SetNode(obj)
			n.SetNRT(topology)
		case 2:
			n.DeleteNode(name)
			n.DeleteNRT(name)
		case 3, 4, 5:
			if len(occupants[name]) < 2 {
				pod := n.Pinned(3, pods.OnNode(name))
				occupants[name] = append(occupants[name], pod)
				n.SetPod(pod)
			}
		default:
			for _, pod := range occupants[name] {
				n.DeletePod(pod)
			}
			delete(occupants, name)
		}

		q := n.Question(n.Pinned(1 + random.IntN(3)))
		for _, obj := range objects[max(len(objects)-60, 0):] {
			want := n.View(obj.Name)
			view, verdict := n.Cache.Check(obj, q)
			if view != want || verdict.Finding != want.Check(q).Finding {
				t.Fatalf("step %d: the object of %s leads to %+v, and its name to %+v", step, obj.Name, verdict, want.Check(q))
			}
			if verdict.Refuses() {
				refusals++
			} else {
				passes++
			}
		}
	}
	if passes == 0 || refusals == 0 {
		t.Errorf("there were %d passes and %d refusals", passes, refusals)
	}
}

func TestAPassDoesNotAnswerAQuestionThatSupposesSomething(t *testing.T) {
	n := fixture.New(t, cache.Options{}, 4)
	obj := fixture.OldNode()
	n.SetNode(obj)
	n.Publish()
	q := n.Question(n.Pinned(3))
	if _, verdict := n.Cache.Check(obj, q); !verdict.Fits() {
		t.Fatalf("the idle node says %q", verdict.Message)
	}
	q.Nominated = []fit.Nominee{{Signature: q.Signature}}
	if _, verdict := n.Cache.Check(obj, q); verdict.Cause != fit.Nominated {
		t.Errorf("beside a nominated pod the verdict is %+v", verdict)
	}
}

func TestAPassThatRacesWithAChangeIsNotKept(t *testing.T) {
	n := fixture.New(t, cache.Options{}, 4)
	obj := fixture.OldNode()
	n.SetNode(obj)
	n.Publish()
	pod := n.Pinned(3)
	q := n.Question(pod)
	for range 2000 {
		checked := make(chan struct{})
		go func() {
			defer close(checked)
			n.Cache.Check(obj, q)
		}()
		n.Reserve(pod, q.Signature, fixture.NodeName)
		<-checked
		if _, verdict := n.Cache.Check(obj, q); !verdict.Refuses() {
			t.Fatal("the full node passes the pod")
		}
		for _, failed := range n.Unreserve(pod.UID, fixture.NodeName) {
			n.ConfirmBinding(failed, pod)
		}
	}
}
