package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	podapi "k8s.io/kubernetes/pkg/api/pod"
	"k8s.io/kubernetes/pkg/apis/core"
	corev1 "k8s.io/kubernetes/pkg/apis/core/v1"
	v1helper "k8s.io/kubernetes/pkg/apis/core/v1/helper"
)

const (
	// maxTitle bounds the text that an answer repeats for each of an object's templates.
	maxTitle = 1024
	// maxPodValues bounds a pod before it is decoded: the three bytes of "{},"
	// become a container of 400.
	maxPodValues = 60_000
	// maxTemplates bounds the pods and templates that Read gives in all, since each
	// gets an answer of its own. A template counts once, whatever its replicas.
	maxTemplates = 5000
)

// Template is a pod that an object is, or would create.
type Template struct {
	// Path is where the object keeps the template. It is empty for a Pod.
	Path string
	// Pod has the API server's defaults, such as requests taken from limits.
	Pod *v1.Pod
	// Replicas is how many such pods run at once. If the object does not say so in
	// whole numbers, ReplicasFault is set.
	Replicas      int
	ReplicasFault error
	// Warnings name the fields that were skipped.
	Warnings []error
}

// Templates returns the object itself if it is a Pod, or else its pod
// templates. It finds them by their form, so custom resources work too: a field
// whose name ends in "template", and which has spec.containers.
func (o *Object) Templates() ([]Template, error) {
	if o.Kind == "Pod" {
		t, err := o.template("", o.data)
		return []Template{t}, err
	}
	var tree any
	if err := o.Decode(&tree); err != nil {
		return nil, err
	}
	templates, err := o.findTemplates(nil, tree, copies{n: 1})
	workloads := []string{"CronJob", "DaemonSet", "Deployment", "Job", "PodTemplate", "ReplicaSet", "ReplicationController", "StatefulSet"}
	if err == nil && len(templates) == 0 && slices.Contains(workloads, o.Kind) {
		return nil, o.Errorf("it has no pod template with spec.containers")
	}
	return templates, err
}

// findTemplates searches the JSON value at path, whose steps are ".name" or "[index]".
func (o *Object) findTemplates(path []string, value any, c copies) (templates []Template, err error) {
	search := func(step string, value any, c copies) {
		if err == nil {
			var found []Template
			found, err = o.findTemplates(append(path, step), value, c)
			templates = append(templates, found...)
		}
	}
	switch value := value.(type) {
	case []any:
		for i, item := range value {
			search("["+strconv.Itoa(i)+"]", item, c)
		}
	case map[string]any:
		_, hasContainers, _ := unstructured.NestedFieldNoCopy(value, "spec", "containers")
		if hasContainers && len(path) > 0 && strings.HasSuffix(strings.ToLower(path[len(path)-1]), "template") {
			data, err := json.Marshal(value)
			if err != nil {
				return nil, err
			}
			t, err := o.template(strings.TrimPrefix(strings.Join(path, ""), "."), data)
			if t.Replicas = c.n; c.fault != nil {
				t.ReplicasFault = o.Errorf("%w", c.fault)
			}
			return []Template{t}, err
		}
		for _, key := range slices.Sorted(maps.Keys(value)) {
			search("."+key, value[key], c.below(value, key))
		}
	}
	return templates, err
}

// decisiveField matches an unknown field that is probably a misspelt or
// misplaced one on which the answer depends.
var decisiveField = regexp.MustCompile(`(?i)(^|\.)(resources\.|(res+ou?r[cs]e|limit|request|(init_?)?container|restart_?policy|cpu|memory)s?$)`)

func (o *Object) template(path string, data []byte) (Template, error) {
	t := Template{Path: path, Pod: &v1.Pod{}, Replicas: 1}
	wrap := func(err error) error {
		if path == "" {
			return o.Errorf("%w", err)
		}
		return o.Errorf("%.300s: %w", path, err)
	}
	if o.templates != nil {
		if *o.templates++; *o.templates > maxTemplates {
			return t, wrap(fmt.Errorf("the files have more than %d pods and templates; give like pods as one workload with replicas", maxTemplates))
		}
	}
	if len(o.Kind)+len(o.Namespace)+len(o.Name)+len(path) > maxTitle {
		return t, wrap(fmt.Errorf("the pod's name and path are longer than %d bytes", maxTitle))
	}
	if bytes.Count(data, []byte(",")) > maxPodValues && countValues(data) > maxPodValues {
		return t, wrap(fmt.Errorf("the pod has more than %d fields and list items", maxPodValues))
	}
	var unknown []string
	if path != "" || !o.stored || !o.decodeLean(t.Pod) {
		var err error
		if unknown, err = decode(data, t.Pod); err != nil {
			return t, wrap(err)
		}
	}
	// What an API server has stored is valid, if perhaps newer than we are.
	if !o.stored {
		for _, field := range unknown {
			err := wrap(fmt.Errorf("unknown field %.300q", field))
			if decisiveField.MatchString(field) {
				return t, err
			}
			t.Warnings = append(t.Warnings, err)
		}
	}

	t.Pod.Name, t.Pod.Namespace = o.Name, o.Namespace
	if err := setDefaults(t.Pod); err != nil {
		return t, wrap(err)
	}
	if field, err := validate(&t.Pod.Spec); err != nil {
		return t, wrap(fmt.Errorf("%s: %w", field, err))
	}
	return t, nil
}

// countValues counts the commas of valid JSON that are outside its strings.
func countValues(data []byte) int {
	return bytes.Count(jsonString.ReplaceAll(data, nil), []byte(","))
}

var jsonString = regexp.MustCompile(`"(\\.|[^"\\])*"`)

// setDefaults runs the API server's own code, which defaults the containers'
// resources on decoding and the pod's on creation.
func setDefaults(pod *v1.Pod) error {
	corev1.SetObjectDefaults_Pod(pod)
	if pod.Spec.Resources == nil || pod.UID != "" {
		return nil
	}
	var internal core.Pod
	if err := corev1.Convert_v1_Pod_To_core_Pod(pod, &internal, nil); err != nil {
		return err
	}
	podapi.DefaultPodLevelResources(&internal)
	return corev1.Convert_core_Pod_To_v1_Pod(&internal, pod, nil)
}

// validate refuses the resources that the API server would, since no answer
// about such a pod would be true. It returns the field at fault.
func validate(spec *v1.PodSpec) (field string, err error) {
	if len(spec.Containers) == 0 {
		return "spec.containers", errors.New("the pod has no containers")
	}
	if spec.Resources != nil {
		if err := validateResources(spec.Resources); err != nil {
			return "spec.resources", err
		}
	}
	for i, c := range spec.InitContainers {
		policies := []v1.ContainerRestartPolicy{v1.ContainerRestartPolicyAlways, v1.ContainerRestartPolicyOnFailure, v1.ContainerRestartPolicyNever}
		if c.RestartPolicy != nil && !slices.Contains(policies, *c.RestartPolicy) {
			return fmt.Sprintf("spec.initContainers[%d].restartPolicy", i), fmt.Errorf("%q is not one of %q", *c.RestartPolicy, policies)
		}
	}
	for _, list := range []struct {
		name       string
		containers []v1.Container
	}{{"initContainers", spec.InitContainers}, {"containers", spec.Containers}} {
		for i := range list.containers {
			if err := validateResources(&list.containers[i].Resources); err != nil {
				return fmt.Sprintf("spec.%s[%d].resources", list.name, i), err
			}
		}
	}
	return "", nil
}

func validateResources(r *v1.ResourceRequirements) error {
	for _, name := range slices.Sorted(maps.Keys(r.Requests)) {
		request := r.Requests[name]
		limit, limited := r.Limits[name]
		device := v1helper.IsExtendedResourceName(name)
		_, whole := request.AsScale(0)
		standard := slices.Contains([]v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory, v1.ResourceEphemeralStorage}, name)
		switch {
		case !standard && !v1helper.IsHugePageResourceName(name) && !strings.Contains(string(name), "/"):
			return fmt.Errorf("%q is not a resource; use cpu, memory, hugepages-SIZE or a name with a domain", name)
		case request.Sign() < 0:
			return fmt.Errorf("%s is negative", name)
		case limited && request.Cmp(limit) > 0:
			return fmt.Errorf("the request for %s exceeds its limit", name)
		case !v1helper.IsOvercommitAllowed(name) && (!limited || request.Cmp(limit) != 0):
			return fmt.Errorf("%s needs a limit equal to its request", name)
		case device && !whole:
			return fmt.Errorf("%s must be a whole number", name)
		}
	}
	return nil
}
