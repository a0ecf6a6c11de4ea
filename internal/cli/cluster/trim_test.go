package cluster

import (
	"fmt"
	"reflect"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func TestOnlyEqualMapsAreShared(t *testing.T) {
	var trim trimmer
	shared := func(cpu, memory string) string {
		list := v1.ResourceList{"cpu": resource.MustParse(cpu), "memory": resource.MustParse(memory)}
		trim.amounts.share(&list)
		return fmt.Sprint(reflect.ValueOf(list).Pointer())
	}
	if first := shared("1", "2"); shared("1", "2") != first || shared("2", "1") == first || shared("1", "3") == first {
		t.Error("equal lists must become one map, and others must not")
	}
}
