package client

import (
	"context"
	"errors"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// Daily says when the leader rolls a channel each day.
type Daily = model.Daily

// Roll ends an active recording and starts its successor at the same position, and returns the successor.
// Publishers carry on in it, and so do readers of the channel's name. A day that has already rolled is ErrConflict,
// so pass the id that the last Roll returned, or use RollChannel.
func (c *Client) Roll(ctx context.Context, id RecordingID) (Recording, error) {
	return post[Recording](ctx, c, api.For(api.RollPath, id), api.NewOnce())
}

// RollChannel is Roll for the recording that a name means.
func (c *Client) RollChannel(ctx context.Context, name Name) (Recording, error) {
	day, err := c.Find(ctx, name)
	if err != nil {
		return Recording{}, err
	}
	successor, refusal := c.Roll(ctx, day.ID)
	if id, _ := name.ID(); id != 0 || !errors.Is(refusal, ErrConflict) {
		return successor, refusal
	}
	// If another roll has come since the name was looked up, the day that this call was to end has ended.
	if ended, err := c.Describe(ctx, day.ID); err == nil && ended.Next != 0 {
		return c.Describe(ctx, ended.Next)
	}
	return Recording{}, refusal
}

// RollDaily has the leader roll a recording's chain each day at daily.At, and returns the newest day. Due is ignored.
func (c *Client) RollDaily(ctx context.Context, id RecordingID, daily Daily) (Recording, error) {
	if daily.At == "" || daily.Zone == "" {
		return Recording{}, fault.New(fault.Invalid, "a daily roll needs a time and a zone, such as 17:00 and UTC")
	}
	request := api.Daily{Once: api.NewOnce(), At: daily.At, Zone: daily.Zone}
	return post[Recording](ctx, c, api.For(api.DailyPath, id), request)
}

// EndDailyRolls ends the schedule of a recording's chain, if it has one, and returns the newest day.
func (c *Client) EndDailyRolls(ctx context.Context, id RecordingID) (Recording, error) {
	return post[Recording](ctx, c, api.For(api.DailyPath, id), api.Daily{Once: api.NewOnce(), Off: true})
}

// NewestDay is Describe for the day in which a recording goes on, which is itself unless it has rolled. The id may
// also be a Recording.ChainID whose day retention has removed.
func (c *Client) NewestDay(ctx context.Context, id RecordingID) (Recording, error) {
	day, err := c.Describe(ctx, id)
	partedByLoss := day.Chain > day.ID
	// A member of a release without days has no such path, and is asked only about what does not exist.
	if day.Next != 0 || partedByLoss || errors.Is(err, ErrNotFound) {
		newest, refusal := get[Recording](ctx, c, api.For(api.NewestDayPath, id))
		if err == nil || !errors.Is(refusal, ErrNotFound) {
			return newest, refusal
		}
	}
	return day, err
}

// DayAt returns the day of a chain that holds the message at a cursor, and that position. Without a cursor it is the
// chain's first message.
func (c *Client) DayAt(ctx context.Context, chain RecordingID, at *Cursor) (RecordingID, Position, error) {
	nothing, err := c.Replay(ctx, chain, ReplayOptions{From: at, AllDays: true, Length: new(uint64(0))})
	if err != nil {
		return 0, 0, err
	}
	defer nothing.Close()
	return nothing.Recording(), nothing.Cursor().Position, nil
}

// StopChain is Stop for the newest day of a recording's chain, however that rolls meanwhile.
func (c *Client) StopChain(ctx context.Context, id RecordingID) (Recording, error) {
	for {
		day, err := c.NewestDay(ctx, id)
		if err == nil {
			day, err = c.Stop(ctx, day.ID)
		}
		if err != nil || day.Next == 0 {
			return day, err
		}
	}
}
