package mirror

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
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
	client  *client.Client
	cluster catalog.ClusterID
	format  catalog.Format
	// addresses are those that were given, and then the other members'.
	addresses []string
}

func tooLong(address string) bool { return len(address) > maxAddressLength }

func (m *Mirror) dialSource(ctx context.Context, addresses []string) (*source, error) {
	if len(addresses) > maxSourceAddresses || slices.ContainsFunc(addresses, tooLong) {
		return nil, fault.New(fault.TooLarge, "a source may have %d addresses of %d bytes; name a few of its members",
			maxSourceAddresses, maxAddressLength)
	}
	options, err := m.Credentials.options(addresses)
	if err != nil {
		return nil, err
	}
	c, err := client.New(addresses, options)
	if err != nil {
		return nil, fromSource(err)
	}
	status, err := c.Status(ctx)
	if err != nil {
		c.Close()
		return nil, fromSource(err)
	}

	for _, member := range status.Members {
		addresses = withAddresses(addresses, []string{member.Address})
	}
	return &source{client: c, cluster: status.ClusterID, format: status.Format, addresses: addresses}, nil
}

// dialPartner is dialSource for a cluster that is known.
func (m *Mirror) dialPartner(ctx context.Context, partner catalog.Partner) (*source, error) {
	s, err := m.dialSource(ctx, partner.Addresses)
	if errors.Is(err, fault.Invalid) && len(partner.Addresses) > 1 {
		// From behind NAT, what the source advertises may lead to another cluster, even to this one. The
		// first address is one that an operator gave.
		s, err = m.dialSource(ctx, partner.Addresses[:1])
	}
	if err != nil {
		return nil, err
	}
	if s.cluster != partner.Cluster {
		s.close()
		// Only one address may have changed hands, so this is no reason to give up.
		return nil, fault.New(fault.Unavailable,
			"cluster %q answers at the addresses of the source, %s; stop copying from that if it is gone",
			s.cluster, partner.Cluster)
	}
	return s, nil
}

// dialAnother is dialSource for addresses that a user has just given.
func (m *Mirror) dialAnother(ctx context.Context, addresses []string) (*source, error) {
	s, err := m.dialSource(ctx, addresses)
	if err == nil && s.cluster == m.Self.Cluster() {
		s.close()
		return nil, fault.New(fault.Invalid,
			"the source is this same cluster; send the request to the cluster that is to get the copy")
	}
	return s, err
}

func (s *source) partner() catalog.Partner {
	return catalog.Partner{Cluster: s.cluster, Addresses: s.addresses}
}

func (s *source) close() { s.client.Close() }

// cursorAfter returns where in the source a copy that ends at end goes on, or why it cannot. The
// source's spans tell that exactly. Where they were not noted, as when restoring, the last message
// must be the same on both sides, down to the nanosecond of its time.
func (s *source) cursorAfter(
	ctx context.Context, e *epoch.Epoch, theirs model.Recording, ours *catalog.Recording, end batch.Position,
) (catalog.Cursor, error) {
	cursor := catalog.Cursor{Position: end}
	if ours.IsCopyOf(s.cluster, theirs.ID) {
		cursor = ours.Replication.SourceCursor(end)
	}
	dayOfLast, err := dayBefore(ctx, e, ours, end)
	if err != nil {
		return catalog.Cursor{}, err
	}
	theyMayHaveTheLast := end > theirs.Start || theirs.Previous != 0
	if cursor.Span == 0 && end > dayOfLast.Start && theyMayHaveTheLast {
		compared, err := s.cursorAfterLast(ctx, e, theirs, dayOfLast.ID, end-1)
		if goneThere := errors.Is(err, fault.Purged); !goneThere {
			return compared, err
		}
	}
	reader, err := s.readFrom(ctx, theirs, cursor, 0)
	if err != nil {
		return catalog.Cursor{}, explain(err, ours.ID)
	}
	defer reader.Close()
	return reader.Cursor(), nil
}

// dayBefore returns the day of a copy that holds the message before its end, or else its oldest.
func dayBefore(
	ctx context.Context, e *epoch.Epoch, ours *catalog.Recording, end batch.Position,
) (*catalog.Recording, error) {
	if end > ours.Start || ours.Previous == 0 {
		return ours, nil
	}
	c, err := e.AwaitTakeover(ctx)
	if err != nil {
		return nil, err
	}
	return c.DayBefore(ours, end), nil
}

func (s *source) readFrom(
	ctx context.Context, theirs model.Recording, from catalog.Cursor, length uint64,
) (*client.Reader, error) {
	return s.client.Replay(ctx, theirs.ChainID(), client.ReplayOptions{From: &from, Length: &length, AllDays: true})
}

// cursorAfterLast returns the source's cursor after the copy's last message, if the source has the same one.
func (s *source) cursorAfterLast(
	ctx context.Context, e *epoch.Epoch, theirs model.Recording, day catalog.RecordingID, last batch.Position,
) (catalog.Cursor, error) {
	ours, _, err := e.Whole(ctx, day)
	if err != nil {
		return catalog.Cursor{}, err
	}
	defer ours.Release()
	reader, err := s.readFrom(ctx, theirs, catalog.Cursor{Position: last}, 1)
	if err != nil {
		return catalog.Cursor{}, explain(err, day)
	}
	defer reader.Close()
	if err := compareLast(ctx, reader, ours, last); err != nil {
		return catalog.Cursor{}, err
	}
	return reader.Cursor(), nil
}

// compareLast reads the source's message at the copy's last position, and insists that it is the copy's.
func compareLast(ctx context.Context, reader *client.Reader, ours *plane.Replica, last batch.Position) error {
	id := ours.View().Recording.ID
	message, err := reader.Next(ctx)
	if errors.Is(err, io.EOF) {
		err = fault.New(fault.OutOfRange, "it ends earlier").At(last)
	}
	if err != nil {
		return explain(err, id)
	}
	same, err := hasMessage(ours.Log(), message)
	if err != nil || same {
		return err
	}
	return fault.New(fault.Conflict, "recording %d differs from the source's at position %d; "+
		"truncate it to where they agree, or replicate with --new", id, last).At(last)
}

func hasMessage(log *store.Log, message client.Message) (bool, error) {
	reader := log.NewReader(catalog.Cursor{Position: message.Position})
	defer reader.Close()
	chunk, err := reader.Next(message.Position + 1)
	if err != nil || len(chunk.Data) == 0 {
		return false, fault.New(fault.Unavailable,
			"position %d of the copy cannot be read yet: %v", message.Position, err)
	}
	stored := batch.Batch(chunk.Data)
	header, body := stored.Header(), stored.Body()
	var data []byte
	for position := header.First; position <= message.Position; position++ {
		data, body, _ = body.Next()
	}
	return header.Time.Std().Equal(message.Time) && bytes.Equal(data, message.Data), nil
}
