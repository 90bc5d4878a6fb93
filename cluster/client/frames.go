package client

import (
	"context"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// ExtendAeron is Extend for a recording of Aeron frames, which is to go on from a byte position with a newer
// descriptor. The position is its stop position, or lies in the padding before that. It is for Tapedeck's own importer.
func (c *Client) ExtendAeron(
	ctx context.Context, id RecordingID, from BytePosition, descriptor Aeron,
) (Recording, error) {
	request := api.ExtendAeron{Once: api.NewOnce(), From: from, Aeron: descriptor}
	return post[Recording](ctx, c, api.For(api.ExtendAeronPath, id), request)
}

// SetAeronTail says that padding reaches up to a byte position after a recording's messages, which end at a position
// and are committed. generation is that of the Publisher that wrote them. It is for Tapedeck's own importer.
func (c *Client) SetAeronTail(
	ctx context.Context, id RecordingID, generation uint64, end Position, tail BytePosition,
) error {
	request := api.AeronTail{Generation: catalog.Index(generation), Tail: catalog.Mark{Position: end, Byte: tail}}
	_, err := post[api.None](ctx, c, api.For(api.AeronTailPath, id), request)
	return err
}
