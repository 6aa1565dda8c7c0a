package config

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"

	"nightgrid/internal/files"
	"nightgrid/internal/link"
	"nightgrid/internal/tomlfile"
)

type nfsTable struct {
	Path    string `toml:"path" example:"'/home'"`
	Source  string `toml:"source" example:"'192.168.50.2:/export/home'"`
	Options string `toml:"options" example:"'vers=4.2'"`
}

func (t nfsTable) parse(s *tomlfile.Source, prefix string, others []link.Share) (share link.Share) {
	tomlfile.Set(s, prefix+"path", t.Path, parseAbsolute, &share.Path)
	if share.Path == "" || share.Path == "/" {
		s.Reject(prefix+"path", errors.New(`each [[nfs]] needs the path at which the head has the export, such as path = "/home"`))
	}
	for _, other := range others {
		if files.Within(share.Path, other.Path) || files.Within(other.Path, share.Path) {
			s.Reject(prefix+"path", fmt.Errorf("it overlaps %s; give each export a directory of its own", other.Path))
		}
	}
	share.Source = strings.TrimSpace(t.Source)
	server, export, _ := strings.Cut(share.Source, ":")
	if server == "" || !path.IsAbs(export) {
		s.Reject(prefix+"source", errors.New("write it like files.example.org:/export/home"))
	}
	if share.Options = strings.Join(strings.Fields(t.Options), ""); !regexp.MustCompile(`^[\w.,=:-]{0,500}$`).MatchString(share.Options) {
		s.Reject(prefix+"options", errors.New("write options of nfs(5) with commas between them, such as vers=4.2,port=2049"))
	}
	return share
}
