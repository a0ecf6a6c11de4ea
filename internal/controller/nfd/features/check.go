package features

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/node-feature-discovery/pkg/apis/nfd/validate"

	"github.com/numafit/numafit/internal/controller/config"
	"github.com/numafit/numafit/internal/controller/nfd/nodefeature"
	"github.com/numafit/numafit/internal/input/quantity"
)

var errNotWhitelisted = errors.New("its name does not match labelWhiteList")

// checker decides which outputs a node may get.
//
// NFD's checks look at the key first, and stop at the first fault. If the
// configuration allows a key that they refuse, they have not seen the value
// yet, so it is checked again under goodKey.
type checker struct {
	config   *config.Config
	features *nodefeature.Set
}

const goodKey = defaultPrefix + "key"

func (c checker) label(key, value string) (string, error) {
	value, err := c.features.Resolve(value)
	if err != nil {
		return "", err
	}
	namespace, name, prefixed := strings.Cut(key, "/")
	if !prefixed {
		namespace, name = "", key
	}
	extra := slices.Contains(c.config.ExtraLabelNs, namespace)

	err = validate.Label(key, value)
	if c.excusedBareKey(err) || extra && errors.Is(err, validate.ErrNSNotAllowed) {
		err = validate.Label(goodKey, value)
	}
	switch {
	case err != nil:
		return "", err
	case !extra && c.denied(namespace):
		return "", errors.New("its namespace is in denyLabelNs")
	case c.config.LabelPattern != nil && !c.config.LabelPattern.MatchString(name):
		return "", errNotWhitelisted
	}
	return value, nil
}

func (c checker) denied(namespace string) bool {
	return slices.ContainsFunc(c.config.DenyLabelNs, func(pattern string) bool {
		suffix, wildcard := strings.CutPrefix(pattern, "*")
		return namespace == pattern || wildcard && strings.HasSuffix(namespace, suffix)
	})
}

func (c checker) excusedBareKey(err error) bool {
	return c.config.DisableAutoPrefix && errors.Is(err, validate.ErrUnprefixedKeysNotAllowed)
}

func (c checker) annotation(key, value string) (string, error) {
	err := validate.Annotation(key, value)
	if c.excusedBareKey(err) {
		err = validate.Annotation(goodKey, value)
	}
	return value, err
}

func (c checker) resource(name corev1.ResourceName, value string) (resource.Quantity, error) {
	value, err := c.features.Resolve(value)
	if err != nil {
		return resource.Quantity{}, err
	}
	// NFD's check parses the value with no bound on the time that takes, so ours comes first.
	amount, err := quantity.Parse(value)
	if err != nil {
		return resource.Quantity{}, err
	}
	err = validate.ExtendedResource(string(name), value)
	if c.excusedBareKey(err) && !isKubeletResource(name) {
		err = validate.ExtendedResource(goodKey, value)
	}
	if err != nil {
		return resource.Quantity{}, err
	}

	// The API server stores thousandths, and takes a fraction only for a name under kubernetes.io.
	amount.RoundUp(resource.Milli)
	fractional := amount.MilliValue()%1000 != 0
	if amount.Sign() < 0 || fractional && !strings.Contains(string(name), corev1.ResourceDefaultNamespacePrefix) {
		return resource.Quantity{}, fmt.Errorf("value %q is not a whole number of zero or more", value)
	}
	return amount, nil
}

func isKubeletResource(name corev1.ResourceName) bool {
	switch name {
	case corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourcePods, corev1.ResourceEphemeralStorage:
		return true
	}
	return strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix)
}

// checkTaint adds the API server's syntax checks to NFD's, which has none.
func checkTaint(taint *corev1.Taint) error {
	if faults := validation.IsQualifiedName(taint.Key); len(faults) > 0 {
		return fmt.Errorf("invalid key: %s", strings.Join(faults, "; "))
	}
	if faults := validation.IsValidLabelValue(taint.Value); len(faults) > 0 {
		return fmt.Errorf("invalid value %q: %s", taint.Value, strings.Join(faults, "; "))
	}
	return validate.Taint(taint)
}
