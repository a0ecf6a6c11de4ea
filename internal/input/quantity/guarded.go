package quantity

import (
	"bytes"

	"github.com/go-json-experiment/json"
	"k8s.io/apimachinery/pkg/api/resource"
)

// Guard has encoding/json/v2 read each resource.Quantity with Parse. It is several
// times quicker than Unmarshal, but its errors are not for users.
var Guard = json.UnmarshalFunc(func(data []byte, q *resource.Quantity) (err error) {
	*q, err = Parse(string(bytes.Trim(data, `"`)))
	return err
})
