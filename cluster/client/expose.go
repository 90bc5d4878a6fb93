package client

import (
	"context"

	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// ExposeOptions is the geometry that Aeron clients are to see. It can never be changed.
type ExposeOptions struct {
	// TermLength is a power of two from 64 KiB to 1 GiB. From then on the recording takes no message over an
	// eighth of it, or over 16 MiB. The default is 16 MiB, or more if a message that is there needs it.
	TermLength int32
	// MTU is a multiple of 32 from 64 to 65,504. The default is 1,408.
	MTU int32
}

// ExposeToAeron lets Aeron clients list and replay a native recording, under the channel "aeron:udp?alias=NAME".
// Its present start becomes their position 0. The leader reads the whole recording first. If it is exposed
// already, and the options do not differ, nothing changes.
func (c *Client) ExposeToAeron(ctx context.Context, id RecordingID, options ExposeOptions) (Recording, error) {
	request := api.Expose{Once: api.NewOnce(), TermLength: options.TermLength, MTU: options.MTU}
	return post[Recording](ctx, c, api.For(api.ExposePath, id), request)
}
