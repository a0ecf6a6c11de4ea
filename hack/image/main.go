// Command image builds numafit's container image from static binaries, with no
// daemon and no base image, and writes it to an OCI archive or to a registry.
// The Makefile runs it for "make image" and "make push".
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
)

func main() {
	if err := run(os.Args[1:], os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func run(args []string, stdout io.Writer) error {
	var rel release
	flags := flag.NewFlagSet("image [flags] ARCH=BINARY_DIR...", flag.ExitOnError)
	imageName := flags.String("name", "", "the image's name; its tag defaults to the version")
	archive := flags.String("archive", "", "write an OCI archive of one architecture to this file")
	publish := flags.Bool("push", false, "push an index of all architectures to the registry")
	flags.StringVar(&rel.version, "version", "", "numafit's version")
	flags.StringVar(&rel.revision, "revision", "", "the commit that the binaries come from")
	if err := flags.Parse(args); err != nil {
		return err
	}

	// A tag cannot hold the "+" of a semantic version. The chart makes the same substitution.
	tag, err := name.NewTag(*imageName, name.WithDefaultTag(strings.ReplaceAll(rel.version, "+", "_")))
	if err != nil {
		return fmt.Errorf("%q is not REGISTRY/REPOSITORY[:TAG]: %w", *imageName, err)
	}
	images, err := rel.images(flags.Args())
	if err != nil {
		return err
	}

	switch {
	case *publish && len(images) > 0:
		digest, err := push(tag, images)
		if err != nil {
			return fmt.Errorf("pushing %s: %w", tag.Name(), err)
		}
		_, err = fmt.Fprintf(stdout, "Pushed %s@%s\n", tag.Name(), digest)
		return err
	case *archive != "" && len(images) == 1:
		if err := writeArchive(*archive, tag, images[0]); err != nil {
			return fmt.Errorf("writing %s: %w", *archive, err)
		}
		_, err = fmt.Fprintf(stdout, "Wrote %s (%s)\n", *archive, tag.Name())
		return err
	default:
		return errors.New("give -archive with one ARCH=DIR, or -push with one or more")
	}
}

// images builds one image for each ARCH=DIR.
func (r release) images(args []string) ([]v1.Image, error) {
	var images []v1.Image
	for _, arg := range args {
		arch, dir, ok := strings.Cut(arg, "=")
		if !ok {
			return nil, fmt.Errorf("%q is not ARCH=DIR", arg)
		}
		image, err := r.image(arch, dir)
		if err != nil {
			return nil, fmt.Errorf("building for %s: %w", arch, err)
		}
		images = append(images, image)
	}
	return images, nil
}
