package source

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"nightgrid/images"
	"nightgrid/internal/job"
)

const maxPackages = 5000

func (s Source) readPackages(ctx context.Context, list string) (manifests []job.Digest, err error) {
	packages := strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ';' || unicode.IsSpace(r) })
	if len(packages) == 0 && !s.Desktop || len(packages) > maxPackages {
		return nil, fmt.Errorf("name 1 to %d packages, as in apt:python3-numpy,gcc", maxPackages)
	}
	valid := regexp.MustCompile(`^[a-z0-9][a-z0-9+.-]+$`)
	for _, name := range packages {
		if !valid.MatchString(name) {
			return nil, fmt.Errorf("%.60q is not a package's name; look it up with `apt search`", name)
		}
	}
	arches := s.Arches
	if len(arches) == 0 {
		arches = []images.Arch{images.Native}
	}
	install := images.Packages
	if s.Desktop {
		install = images.Desktop
	}
	for _, arch := range arches {
		digest, err := s.build(ctx, arch, []string{"PATH=/usr/local/bin:/usr/bin:/usr/sbin"}, func(t *tree) error {
			if err := install(ctx, arch, packages, s.Notes, t.addTar); err != nil {
				return err
			}
			etc, err := t.enter([]string{"etc"})
			if err == nil {
				delete(etc.children, "apt") // the head's own settings, which may hold passwords
			}
			return err
		})
		if manifests = append(manifests, digest); err != nil {
			return nil, err
		}
	}
	return manifests, nil
}
