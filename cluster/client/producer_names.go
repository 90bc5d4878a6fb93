package client

import (
	"context"
	"net/url"

	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// ReleaseProducer takes a finished producer's name out of an active recording's ProducerNames, to make room
// for another. Its messages stay, and readers then see its id in place of the name.
//
// It cannot be undone. The name's holder and every later claim of it in this recording get ErrFenced, since
// nothing could tell their resends from new messages. A name that the recording never had is ErrNotFound.
func (c *Client) ReleaseProducer(ctx context.Context, id RecordingID, name string) (Recording, error) {
	if err := checkText("producer", name); err != nil {
		return Recording{}, err
	}
	return post[Recording](ctx, c, api.For(api.ReleaseProducerPath, id), api.Claim{Once: api.NewOnce(), Name: name})
}

// ProducerReleased reports whether a recording has released a producer name, on request or to make room.
// There is no need to ask about a recording whose ReleasedNames is 0.
func (c *Client) ProducerReleased(ctx context.Context, id RecordingID, name string) (bool, error) {
	path := api.For(api.ProducerReleasedPath, id) + "?name=" + url.QueryEscape(name)
	answer, err := get[api.Released](ctx, c, path)
	return answer.Released, err
}

// ReleasedFingerprints returns the first five bytes of the SHA-256 of each name that a recording has released, in
// order. A replication asks for them, so that the copy refuses those names too.
func (c *Client) ReleasedFingerprints(ctx context.Context, id RecordingID) ([]byte, error) {
	answer, err := get[api.Fingerprints](ctx, c, api.For(api.FingerprintsPath, id))
	return answer.Fingerprints, err
}
