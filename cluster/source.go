package cluster

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/model"
)

const (
	// sourceTimeout outlasts a failover of the source.
	sourceTimeout      = 5 * time.Second
	maxSourceAddresses = 16
	maxAddressLength   = 300
)

// source is another cluster, as this one's leader reads it. To that cluster it is a client like any other.
type source struct {
	*client.Client
	cluster catalog.ClusterID
	// addresses are those that were given, and then the other members'.
	addresses []string
}

func (m *member) dialSource(ctx context.Context, addresses []string) (*source, error) {
	if len(addresses) > maxSourceAddresses || slices.ContainsFunc(addresses, func(a string) bool { return len(a) > maxAddressLength }) {
		return nil, fault.New(fault.TooLarge, "a source may have %d addresses of %d bytes; name a few of its members", maxSourceAddresses, maxAddressLength)
	}
	shown, err := m.config.sourceDialer(addresses)
	if err != nil {
		return nil, err
	}
	c, err := client.New(addresses, client.Options{Timeout: sourceTimeout, TLS: shown.TLS, Token: shown.Token, Dial: shown.Dial})
	if err != nil {
		return nil, fromSource(err)
	}
	status, err := c.Status(ctx)
	if err != nil {
		c.Close()
		return nil, fromSource(err)
	}
	s := &source{c, status.ClusterID, slices.Clone(addresses)}
	for _, member := range status.Members {
		if !slices.Contains(s.addresses, member.Address) && !strings.HasPrefix(member.Address, "unix:") && len(s.addresses) < maxSourceAddresses && len(member.Address) <= maxAddressLength {
			s.addresses = append(s.addresses, member.Address)
		}
	}
	return s, nil
}

// fromSource keeps the source's errors from passing for this cluster's.
func fromSource(err error) error {
	if err == nil {
		return nil
	}
	out := fault.From(fmt.Errorf("the source: %w", err), fault.Unavailable)
	if untrusted(err) || out.Code == fault.Unauthorized || out.Code == fault.Forbidden {
		out.Code, out.Message = fault.Invalid, out.Message+" (a member shows a source the credentials in its own source_ settings, not the caller's)"
	} else if out.Code == fault.WrongTarget {
		out.Code = fault.Invalid
	}
	return out
}

func untrusted(err error) bool {
	_, is := errors.AsType[*tls.CertificateVerificationError](err)
	return is
}

func historyChanged(format string, args ...any) *fault.Error {
	return fault.New(fault.Conflict, "the source's history has changed: %s", fmt.Sprintf(format, args...))
}

// explain says what an error from reading the source means for the copy.
func explain(err error, id catalog.RecordingID) error {
	refusal, ok := errors.AsType[*fault.Error](err)
	switch {
	case !ok || refusal.Position == nil:
		return fromSource(err)
	case refusal.Code == fault.Truncated || refusal.Code == fault.Lost || refusal.Code == fault.OutOfRange:
		return historyChanged("it no longer has what recording %d holds from position %d on; truncate the copy there to carry on, or replicate with --new",
			id, *refusal.Position).At(*refusal.Position)
	case refusal.Code == fault.Purged:
		return fault.New(fault.Purged, "the source now starts at position %d, beyond the end of recording %d; replicate with --new", *refusal.Position, id).At(*refusal.Position)
	}
	return fromSource(err)
}

// cursorAfter returns where in the source a copy that ends at end goes on, or why it cannot. The
// source's spans tell that exactly. Where they were not noted, as when restoring, the last message
// must be the same on both sides, down to the nanosecond of its time.
func (s *source) cursorAfter(ctx context.Context, theirs model.Recording, ours *plane.Replica, end batch.Position) (catalog.Cursor, error) {
	r, cursor := ours.View().Recording, catalog.Cursor{Position: end}
	if r.IsCopyOf(s.cluster, theirs.ID) {
		cursor = r.Replication.SourceCursor(end)
	}
	compare, length := cursor.Span == 0 && end > max(r.Start, theirs.Start), uint64(0)
	if compare {
		cursor.Position, length = end-1, 1
	}
	reader, err := s.Replay(ctx, theirs.ID, client.ReplayOptions{From: &cursor, Length: &length})
	if err != nil {
		return cursor, explain(err, r.ID)
	}
	defer reader.Close()
	if !compare {
		return reader.Cursor(), nil
	}
	message, err := reader.Next(ctx)
	if errors.Is(err, io.EOF) {
		err = fault.New(fault.OutOfRange, "it ends earlier").At(cursor.Position)
	}
	if err != nil {
		return cursor, explain(err, r.ID)
	}
	same, err := holds(ours, message)
	if err == nil && !same {
		err = fault.New(fault.Conflict, "recording %d differs from the source's at position %d; truncate it to where they agree, or replicate with --new", r.ID, end-1).At(end - 1)
	}
	return reader.Cursor(), err
}

func holds(s *plane.Replica, message model.Message) (bool, error) {
	reader := s.Log().NewReader(catalog.Cursor{Position: message.Position})
	defer reader.Close()
	chunk, err := reader.Next(message.Position + 1)
	if err != nil || len(chunk.Data) == 0 {
		return false, fault.New(fault.Unavailable, "position %d of the copy cannot be read yet: %v", message.Position, err)
	}
	h, body := batch.Batch(chunk.Data).Header(), batch.Batch(chunk.Data).Body()
	var data []byte
	for position := h.First; position <= message.Position; position++ {
		data, body, _ = body.Next()
	}
	return h.Time.Std().Equal(message.Time) && bytes.Equal(data, message.Data), nil
}
