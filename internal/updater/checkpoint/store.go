package checkpoint

import (
	"bytes"
	"errors"
	"fmt"
)

// Store follows one kubelet's checkpoints, and parses each only when it has changed. It is not safe for
// concurrent use.
type Store struct {
	// Source fetches the files. If it is nil they are read from Dir, the kubelet's root folder.
	Source func() (Files, error)
	Dir    string

	cpu     file[CPU]
	memory  file[Memory]
	devices file[Devices]
}

func (s *Store) fetch() (Files, error) {
	if s.Source == nil {
		return ReadFiles(s.Dir, ""), nil
	}
	return s.Source()
}

// Refresh fetches the files again, and reports whether any differs from the last time. It fails only if
// Source does.
func (s *Store) Refresh() (changed bool, err error) {
	files, err := s.fetch()
	if err != nil {
		return false, err
	}
	cpuChanged := s.cpu.refresh(files.CPU)
	memoryChanged := s.memory.refresh(files.Memory)
	devicesChanged := s.devices.refresh(files.Devices)
	return cpuChanged || memoryChanged || devicesChanged, nil
}

// State returns the checkpoints as of the last Refresh. The error names those that exist and cannot be
// read. For such a one the last good copy stands in, which stays true of the pods that it has.
func (s *Store) State() (State, error) {
	state := State{s.cpu.get(ParseCPU), s.memory.get(ParseMemory), s.devices.get(ParseDevices)}
	return state, errors.Join(s.cpu.err, s.memory.err, s.devices.err)
}

// DevicesAreCurrent reports whether the kubelet that runs at this moment has written the device checkpoint.
// It looks again, since the kubelet may have restarted after the last Refresh.
func (s *Store) DevicesAreCurrent() bool {
	files, err := s.fetch()
	return err == nil && s.devices.data != nil && files.DevicesAreCurrent
}

type file[T any] struct {
	path     string
	data     []byte
	unparsed bool
	good     *T
	err      error
}

func (f *file[T]) refresh(now File) (changed bool) {
	changed = (now.Data == nil) != (f.data == nil) || !bytes.Equal(now.Data, f.data)
	switch {
	case now.Path == "":
		*f = file[T]{}
	case now.Fault != "":
		*f = file[T]{good: f.good, err: errors.New(now.Fault)}
	case changed:
		*f = file[T]{path: now.Path, data: now.Data, unparsed: true, good: f.good}
	}
	return changed
}

func (f *file[T]) get(parse func([]byte) (*T, error)) *T {
	if f.unparsed {
		f.unparsed = false
		if parsed, err := parse(f.data); err != nil {
			f.err = fmt.Errorf("%s: %w", f.path, err)
		} else {
			f.good = parsed
		}
	}
	return f.good
}
