package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/mail"
	"net/url"
	"regexp"
	"strings"

	"nightgrid/internal/notify"
	"nightgrid/internal/tomlfile"
)

type mailTable struct {
	Server       string `toml:"server" example:"'smtp.example.org:587'"`
	From         string `toml:"from" example:"'grid@example.org'"`
	Domain       string `toml:"domain" example:"'example.org'"`
	User         string `toml:"user" example:"'grid'"`
	PasswordFile string `toml:"password_file" example:"'/etc/nightgrid/mail-password'"`
}

type webhooksTable struct {
	Allow tomlfile.Texts `toml:"allow" example:"['https://chat.example.org/hooks']"`
}

func (d document) parseNotices(s *tomlfile.Source) (site notify.Site) {
	tomlfile.SetEach(s, "webhooks.allow", d.Webhooks.Allow, parseAllowed, &site.Webhooks)
	tomlfile.Set(s, "mail.server", d.Mail.Server, parseMailServer, &site.Server)
	tomlfile.Set(s, "mail.from", d.Mail.From, parseSender, &site.From)
	tomlfile.Set(s, "mail.domain", d.Mail.Domain, parseDomain, &site.Domain)
	tomlfile.Set(s, "mail.password_file", d.Mail.PasswordFile, parseAbsolute, &site.PasswordFile)
	switch site.User = strings.TrimSpace(d.Mail.User); {
	case d.Mail == mailTable{}:
	case site.Server == "":
		s.Reject("mail.server", errors.New(`[mail] needs one, such as server = "smtp.example.org:587"`))
	case site.From == nil:
		s.Reject("mail.from", errors.New(`[mail] needs one, such as from = "grid@example.org"`))
	case (site.User == "") != (site.PasswordFile == ""):
		s.Reject("mail.password_file", errors.New("give both user and password_file, or neither"))
	default:
		site.Domain = cmp.Or(site.Domain, site.From.Address[strings.LastIndex(site.From.Address, "@")+1:])
	}
	return site
}

func parseAllowed(text string) (*url.URL, error) {
	address, err := notify.ParseWebhook(text)
	if err == nil && (address.RawQuery != "" || strings.Contains(address.Host, "*")) {
		err = fmt.Errorf("%.60q has a ? or a *; name one host, and the path that its webhooks start with", text)
	}
	return address, err
}

func parseMailServer(text string) (string, error) {
	if !strings.Contains(text, ":") {
		text += ":25"
	}
	if host, port, err := net.SplitHostPort(text); err != nil || host == "" || !regexp.MustCompile(`^\d{1,5}$`).MatchString(port) {
		return "", fmt.Errorf("%.60q is not a host and a port; write it like smtp.example.org:587", text)
	}
	return text, nil
}

func parseSender(text string) (*mail.Address, error) {
	address, err := mail.ParseAddress(text)
	if err != nil {
		return nil, fmt.Errorf("%.60q is no mail address; write it like grid@example.org", text)
	}
	return address, nil
}

func parseDomain(text string) (string, error) {
	if text = strings.TrimPrefix(text, "@"); !regexp.MustCompile(`^[A-Za-z0-9.-]{1,200}$`).MatchString(text) {
		return "", fmt.Errorf("%.60q is no domain; write it like example.org", text)
	}
	return text, nil
}
