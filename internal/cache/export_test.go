package cache

// Retained counts every node and pod that the cache holds memory for.
func (c *Cache) Retained() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	retained := len(c.reserved) + len(c.timed)
	for n := range c.all() {
		retained += 1 + len(n.pods) + len(n.backOffs) + len(n.maybeRejected)
	}
	return retained
}
