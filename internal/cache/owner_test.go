package cache_test

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/numafit/numafit/internal/cache"
	"github.com/numafit/numafit/internal/fit"
	"github.com/numafit/numafit/test/fixture"
)

func TestAnNRTCountsOnlyForTheNodeThatOwnsIt(t *testing.T) {
	type event = func(*fixture.Node)
	node := func(uid types.UID) event {
		return func(f *fixture.Node) {
			f.SetNode(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: fixture.NodeName, UID: uid, CreationTimestamp: metav1.NewTime(fixture.Epoch)}})
		}
	}
	nrtOf := func(owner types.UID) event {
		return func(f *fixture.Node) {
			latest := f.Decode(f.Scan())
			latest.Owner = owner
			f.SetNRT(latest)
		}
	}
	nodeGoes := func(f *fixture.Node) { f.DeleteNode(fixture.NodeName) }
	nrtGoes := func(f *fixture.Node) { f.DeleteNRT(fixture.NodeName) }
	for _, c := range []struct {
		name   string
		events []event
		want   fit.Cause
	}{
		{"the node is updated", []event{node("old")}, fit.None},
		{"the node is deleted", []event{nodeGoes}, fit.NoNRT},
		{"it comes back", []event{nodeGoes, node("new")}, fit.NoNRT},
		{"it comes back in a gap of the watch", []event{node("new")}, fit.NoNRT},
		{"the old NRT is then deleted", []event{node("new"), nrtGoes}, fit.NoNRT},
		{"the old NRT was deleted just before", []event{nrtGoes, node("new")}, fit.NoNRT},
		{"the old updater writes once more", []event{node("new"), nrtOf("old")}, fit.NoNRT},
		{"it does so between the two nodes", []event{nodeGoes, nrtOf("old"), node("new")}, fit.NoNRT},
		{"the new updater writes", []event{node("new"), nrtOf("new")}, fit.None},
		{"its NRT overtakes the new node", []event{nrtOf("new")}, fit.NoNRT},
		{"and the node follows", []event{nrtOf("new"), nodeGoes, node("new")}, fit.None},
		{"but that NRT is gone by then", []event{nrtOf("new"), nrtGoes, node("new")}, fit.NoNRT},
		{"an NRT with no owner counts for any node", []event{nrtOf(""), node("new")}, fit.None},
		{"unless it was deleted before that came", []event{nrtOf(""), nrtGoes, node("new")}, fit.NoNRT},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := fixture.New(t, cache.Options{}, 8, 8)
			for _, happen := range append([]event{node("old"), nrtOf("old")}, c.events...) {
				happen(f)
			}
			f.Want(c.want, 8)
		})
	}
}
