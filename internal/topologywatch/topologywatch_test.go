package topologywatch

import (
	"encoding/json"
	"testing"
)

func TestAnUnreadableObjectDoesNotHideTheOthers(t *testing.T) {
	var got list
	err := json.Unmarshal([]byte(`{"items": [
		{"zones": [{"resources": [{"available": "1e1.5"}]}], "metadata": {"name": "bad", "resourceVersion": "7"}},
		{"zones": [{"resources": [{"available": "4"}]}], "metadata": {"name": "good"}}]}`), &got)
	if err != nil {
		t.Fatal(err)
	}
	bad, good := got.Items[0], got.Items[1]
	if bad.Fault == nil || bad.Name != "bad" || bad.ResourceVersion != "7" {
		t.Errorf("got %+v, want a fault with the object's metadata", bad)
	}
	if good.Fault != nil || good.Zones[0].Resources[0].Available.Value() != 4 {
		t.Errorf("got %+v, want the object whole", good)
	}
}
