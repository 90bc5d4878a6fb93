package client

// HoldStarts takes every place for a call of Start, until release is called.
func (c *Client) HoldStarts() (release func()) {
	for range mostStarts {
		c.starts <- struct{}{}
	}
	return func() {
		for range mostStarts {
			<-c.starts
		}
	}
}
