package notify

import (
	"bytes"
	"mime"
	"net/mail"
	"net/url"
	"strings"
	"testing"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
)

func TestOnlyAllowedWebhooksPass(t *testing.T) {
	allowed, _ := ParseWebhook("https://Chat.example.org/hooks/")
	site := Site{Webhooks: []*url.URL{allowed}}
	for rest, want := range map[string]bool{
		"https://chat.example.org/hooks/a?b=c": true, "HTTPS://CHAT.example.org:443/hooks": true,
		"http://chat.example.org/hooks/a": false, "https://chat.example.org:8443/hooks/a": false, "https://chat.example.org/hooksa": false,
		"https://chat.example.org.example.net/hooks/a": false, "https://chat.example.org@example.net/hooks/a": false,
		"https://chat.example.org/hooks/../admin": false, "https://chat.example.org/hooks/%2e%2e/admin": false, "https://chat.example.org/hooks%2fa": false,
		`https://chat.example.org/hooks/\a`: false, "https://chat.example.org/?/hooks/": false, "https:chat.example.org/hooks": false, "": false,
	} {
		if _, err := site.CheckWebhook(rest); (err == nil) != want {
			t.Errorf("CheckWebhook(%q) = %v, want it to pass: %t", rest, err, want)
		}
	}
}

func TestRecipients(t *testing.T) {
	for text, want := range map[string]string{
		"alice": "alice@example.org", " Bob <Bob@example.net>": "Bob@example.net", "a@example.org\r\nRCPT TO:<b@example.org>": "", `"a> <b"@example.org`: "", "a b": "", "@": "",
	} {
		if got, err := (Site{Domain: "example.org"}).Recipient(text); got != want {
			t.Errorf("Recipient(%q) = %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestAJobsNameStaysInTheSubject(t *testing.T) {
	notice := NewNotice(api.Job{ID: 1, Name: "a\r\nBcc: b@example.org\r\n\r\n" + strings.Repeat("é", 200), State: job.Failed}, false)
	text := Site{From: &mail.Address{Address: "grid@example.org"}}.compose("alice@example.org", notice)
	message, err := mail.ReadMessage(bytes.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	if subject, _ := new(mime.WordDecoder).DecodeHeader(message.Header.Get("Subject")); subject != notice.Text || message.Header.Get("Bcc") != "" {
		t.Errorf("the mail is:\n%s", text)
	}
	for line := range bytes.Lines(text) {
		if len(line) > 100 {
			t.Errorf("a line has %d bytes", len(line))
		}
	}
}
