package bootserver

import (
	"bufio"
	"context"
	"errors"
	"io"
	"io/fs"
	"net"
	"net/netip"
	"time"

	"github.com/pin/tftp/v3"
)

const (
	tftpPort = 69
	// blockSize fills an Ethernet frame. The library's own cap is 4 bytes over.
	blockSize = 1468
	// The library would wait 5 s for each lost packet. The first retries are
	// quick; the rest are spread out, to outlast a port that is blocked for 30 s.
	tftpTimeout  = 20 * time.Millisecond
	quickRetries = 8
	slowPause    = 400 * time.Millisecond
	tftpRetries  = 90
	maxTransfers = 1024
)

func (s *Server) startTFTP(ctx context.Context, local netip.Addr) error {
	conn, err := listen(ctx, "TFTP", "", netip.AddrPortFrom(local, tftpPort))
	if err != nil {
		return err
	}
	s.serveTFTP(conn, local)
	return nil
}

func (s *Server) serveTFTP(conn *net.UDPConn, local netip.Addr) {
	slots := make(chan struct{}, maxTransfers)
	server := tftp.NewServer(func(name string, to io.ReaderFrom) error {
		select {
		case slots <- struct{}{}:
			defer func() { <-slots }()
			return s.sendTFTP(name, to, local)
		default:
			return errors.New("too many transfers")
		}
	}, nil)
	server.SetBlockSize(blockSize)
	server.SetTimeout(tftpTimeout)
	server.SetRetries(tftpRetries)
	server.SetBackoff(func(retry int) time.Duration { return time.Duration(min(retry/quickRetries, 1)) * slowPause })
	s.closers = append(s.closers, func() {
		conn.Close()
		go server.Shutdown() // it waits out the retries to any machine that is gone
	})
	s.loops = append(s.loops, func() { _ = server.Serve(conn) }) // it fails only for an address that is no IP
}

func (s *Server) sendTFTP(name string, to io.ReaderFrom, local netip.Addr) error {
	transfer, ok := to.(tftp.OutgoingTransfer)
	if !ok {
		return fs.ErrInvalid
	}
	from := new(transfer.RemoteAddr()).AddrPort().Addr().Unmap()
	if s.callers.at(from).Firmware == "" {
		time.Sleep(probeWait) // a Pi's request can overtake our reading of its ARP
	}
	file, err := s.open(name, from, local)
	if err != nil {
		return fs.ErrNotExist // the text reaches the client, so it names no path
	}
	defer file.close()
	transfer.SetSize(file.size)
	// Firmware asks for the size, aborts, and asks again. That is no failure.
	if _, err := to.ReadFrom(bufio.NewReaderSize(file, 64<<10)); err != nil {
		return err
	}
	s.sent(file)
	return nil
}

func (s *Server) sent(file *content) {
	if file.sent.Stage != "" {
		s.Policy.Observe(file.sent)
	}
}
