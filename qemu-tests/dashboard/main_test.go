// Package dashboard drives the web pages in Chromium, and has Prometheus scrape the head.
// `make dashboard-test` installs both.
package dashboard

import (
	"flag"
	"fmt"
	"log"
	"os"
	"strings"
	"testing"
	"time"

	"nightgrid/internal/lab"
	"nightgrid/internal/lab/labtest"
)

var (
	programs string
	pictures = flag.String("pictures", "", "keep a picture of each page in this directory")
)

const puppets = 500

func TestMain(m *testing.M) {
	if os.Args[0] == lab.PuppetsPart {
		log.Fatal(lab.RunPuppets(os.Args[1:]))
	}
	labtest.Main(m, labtest.Static, &programs, "nightgrid/cmd/...")
}

// beforeDawn is a zone in which the tests begin between four and five in the morning.
var beforeDawn = fmt.Sprintf("Etc/GMT%+d", (time.Now().UTC().Hour()+8)%24-12)

func school(name string) string {
	return fmt.Sprintf("[[room]]\nname = %q\nzone = %q\nhours = ['Mon-Fri 08:30-12:00', 'Mon-Thu 13:00-16:30']\n", name, beforeDawn)
}

// linkFor gives the one of a user's links that starts so.
func linkFor(u labtest.User, start string, options ...string) string {
	u.T.Helper()
	links := u.Run(append([]string{"dashboard"}, options...)...)
	for link := range strings.FieldsSeq(links) {
		if strings.HasPrefix(link, start) {
			return link
		}
	}
	u.T.Fatalf("no link starts with %s: %s", start, links)
	return ""
}
