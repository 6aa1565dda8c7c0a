package config

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"golang.org/x/text/language"

	"nightgrid/internal/calendar"
	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
	"nightgrid/internal/tomlfile"
)

// LocalDesktop is the system on a PC's own disk.
const LocalDesktop job.Image = "local"

// Desktop is the settings of all desktops that come from the head.
type Desktop struct {
	Keyboard, Language string
	Zone               *time.Location // nil: each room's
	Quiet              time.Duration
}

type desktopTable struct {
	Keyboard   string `toml:"keyboard" example:"'de'"`
	Language   string `toml:"language" example:"'de_DE'"`
	Zone       string `toml:"zone" example:"'Europe/Berlin'"`
	QuietAfter string `toml:"quiet_after" example:"'2m'"`
}

func (t desktopTable) parse(s *tomlfile.Source, d *Desktop) {
	tomlfile.Set(s, "desktop.keyboard", t.Keyboard, parseKeyboard, &d.Keyboard)
	tomlfile.Set(s, "desktop.language", t.Language, parseLanguage, &d.Language)
	tomlfile.Set(s, "desktop.zone", t.Zone, calendar.ParseZone, &d.Zone)
	if tomlfile.Set(s, "desktop.quiet_after", t.QuietAfter, quantity.ParseDuration, &d.Quiet); d.Quiet < 10*time.Second {
		s.Reject("desktop.quiet_after", errors.New("nobody logs in that fast; write 10s or more"))
	}
}

func parseKeyboard(text string) (string, error) {
	layout := strings.ToLower(strings.ReplaceAll(text, " ", ""))
	if layout == "uk" {
		return "", errors.New(`"uk" is no layout; write "gb" for Britain, or "ua" for Ukraine`)
	}
	if !regexp.MustCompile(`^[a-z]{2,12}(\([\w-]{1,40}\))?$`).MatchString(layout) {
		return "", fmt.Errorf("%.60q is not a layout; write it like de, or ch(fr) with a variant", text)
	}
	return layout, nil
}

// parseLanguage takes de for de_DE, and any letter case.
func parseLanguage(text string) (string, error) {
	name, _, _ := strings.Cut(text, ".")
	tag, err := language.Parse(name)
	base, _ := tag.Base()
	region, confidence := tag.Region()
	if err != nil || tag.IsRoot() || confidence == language.No {
		return "", fmt.Errorf("%.60q is not a language; write it like de_DE or en_GB", text)
	}
	return base.String() + "_" + region.String(), nil
}

func parseDesktop(text string) (job.Image, error) { return job.Image(strings.ToLower(text)), nil }
