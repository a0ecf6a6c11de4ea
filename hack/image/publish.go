package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// push publishes the images under one tag, with the login that docker or
// podman has saved for the registry, and returns the digest of their index.
// It never moves a tag, because a node does not pull one that it already has.
func push(tag name.Tag, images []v1.Image) (v1.Hash, error) {
	index, err := indexOf(images, nil)
	if err != nil {
		return v1.Hash{}, err
	}
	digest, err := index.Digest()
	if err != nil {
		return v1.Hash{}, err
	}
	// The upload comes first, since a registry may refuse questions about a repository that does not exist yet.
	login := remote.WithAuthFromKeychain(authn.DefaultKeychain)
	if err := remote.WriteIndex(tag.Digest(digest.String()), index, login); err != nil {
		return v1.Hash{}, err
	}
	held, err := remote.Head(tag, login)
	if reply, ok := errors.AsType[*transport.Error](err); ok && reply.StatusCode == http.StatusNotFound {
		return digest, remote.Tag(tag, index, login)
	}
	switch {
	case err != nil:
		return v1.Hash{}, fmt.Errorf("asking what the tag holds: %w", err)
	case held.Digest != digest:
		return v1.Hash{}, fmt.Errorf("the tag already holds another image, %s. Give this build a VERSION of its own, or use it by its digest, %s", held.Digest, digest)
	}
	return digest, nil
}

func indexOf(images []v1.Image, annotations map[string]string) (v1.ImageIndex, error) {
	var index v1.ImageIndex = empty.Index
	for _, image := range images {
		config, err := image.ConfigFile()
		if err != nil {
			return nil, err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add:        image,
			Descriptor: v1.Descriptor{Platform: config.Platform(), Annotations: annotations},
		})
	}
	return index, nil
}

// writeArchive saves the image as a tar file of an OCI layout. It adds Docker's
// manifest.json, so that "docker load" reads the same file as containerd and podman.
func writeArchive(filename string, tag name.Tag, image v1.Image) error {
	index, err := indexOf([]v1.Image{image}, map[string]string{
		"io.containerd.image.name":          tag.Name(),
		"org.opencontainers.image.ref.name": tag.Name(),
	})
	if err != nil {
		return err
	}
	indexJSON, err := index.RawManifest()
	if err != nil {
		return err
	}
	manifest, config, layers, err := blobsOf(image)
	if err != nil {
		return err
	}
	docker := tarball.Descriptor{Config: config.header.Name, RepoTags: []string{tag.Name()}}
	for _, layer := range layers {
		docker.Layers = append(docker.Layers, layer.header.Name)
	}
	dockerJSON, err := json.Marshal(tarball.Manifest{docker})
	if err != nil {
		return err
	}

	var archive bytes.Buffer
	err = writeTar(&archive, append([]file{
		regular("oci-layout", 0o644, []byte(`{"imageLayoutVersion":"1.0.0"}`)),
		regular("index.json", 0o644, indexJSON),
		regular("manifest.json", 0o644, dockerJSON),
		manifest,
		config,
	}, layers...))
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(filename), 0o755); err != nil {
		return err
	}
	return os.WriteFile(filename, archive.Bytes(), 0o644)
}

// blobsOf returns the image's parts as files named by their digests.
func blobsOf(image v1.Image) (manifest, config file, layers []file, err error) {
	manifest, err = blob(image.RawManifest)
	if err != nil {
		return file{}, file{}, nil, err
	}
	config, err = blob(image.RawConfigFile)
	if err != nil {
		return file{}, file{}, nil, err
	}
	parts, err := image.Layers()
	if err != nil {
		return file{}, file{}, nil, err
	}
	for _, part := range parts {
		layer, err := blob(func() ([]byte, error) { return compressed(part) })
		if err != nil {
			return file{}, file{}, nil, err
		}
		layers = append(layers, layer)
	}
	return manifest, config, layers, nil
}

func blob(read func() ([]byte, error)) (file, error) {
	content, err := read()
	if err != nil {
		return file{}, err
	}
	digest, _, err := v1.SHA256(bytes.NewReader(content))
	return regular(path.Join("blobs", digest.Algorithm, digest.Hex), 0o644, content), err
}

func compressed(layer v1.Layer) ([]byte, error) {
	r, err := layer.Compressed()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(r)
}
