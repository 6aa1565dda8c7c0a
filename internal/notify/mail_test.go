package notify

import (
	"crypto/tls"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"net"
	"net/http/httptest"
	"net/mail"
	"net/textproto"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// serveMail takes one call, and gives the commands that came over TLS.
func serveMail(listener net.Listener, secure *tls.Config) (private []string) {
	conn, err := listener.Accept()
	if err != nil {
		return nil
	}
	defer conn.Close()
	talk, isPrivate := textproto.NewConn(conn), false
	for answer := "220 here"; talk.PrintfLine("%s", answer) == nil; {
		switch answer {
		case "220 go":
			talk, isPrivate = textproto.NewConn(tls.Server(conn, secure)), true
		case "354 go":
			_, _ = talk.ReadDotBytes()
			_ = talk.PrintfLine("250 taken")
		}
		line, err := talk.ReadLine()
		if err != nil {
			break
		} else if isPrivate {
			private = append(private, line)
		}
		verb, _, _ := strings.Cut(line, " ")
		answer = map[string]string{
			"EHLO": "250-here\r\n250-STARTTLS\r\n250 AUTH PLAIN", "STARTTLS": "220 go", "AUTH": "235 in", "MAIL": "250 ok", "RCPT": "250 ok", "DATA": "354 go", "QUIT": "221 bye",
		}[verb]
		if strings.Contains(line, "<nobody@") {
			answer = "550 unknown"
		}
	}
	return private
}

func TestALoginGoesOnlyToAServerWithTheRightCertificate(t *testing.T) {
	certified := httptest.NewTLSServer(nil) // for 127.0.0.1, and not for localhost
	defer certified.Close()
	authority, password := filepath.Join(t.TempDir(), "authority"), filepath.Join(t.TempDir(), "password")
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err = errors.Join(err, os.WriteFile(password, []byte("open sesame\r\n"), 0o600),
		os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certified.Certificate().Raw}), 0o600)); err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	t.Setenv("SSL_CERT_FILE", authority)
	login := "AUTH PLAIN " + base64.StdEncoding.EncodeToString([]byte("\x00grid\x00open sesame"))
	for _, try := range []struct {
		host, to              string
		login, taken, refused bool
	}{{"127.0.0.1", "alice", true, true, false}, {"127.0.0.1", "nobody", true, false, true}, {"localhost", "alice", false, false, false}} {
		heard := make(chan []string)
		go func() { heard <- serveMail(listener, &tls.Config{Certificates: certified.TLS.Certificates}) }()
		site := Site{
			Server: strings.Replace(listener.Addr().String(), "127.0.0.1", try.host, 1), From: &mail.Address{Address: "grid@example.org"},
			Domain: "example.org", User: "grid", PasswordFile: password,
		}
		err := site.Mail(t.Context(), try.to+"@example.org", Notice{})
		_, refused := errors.AsType[Refusal](err)
		if commands := <-heard; slices.Contains(commands, login) != try.login || (err == nil) != try.taken || refused != try.refused {
			t.Errorf("%+v: the server heard %q, and Mail gave %v", try, commands, err)
		}
	}
}
