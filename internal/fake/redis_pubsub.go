package fake

import "slices"

func (s *redisSession) OnPush(send func(message []byte) bool) { s.push = send }

func (s *redisSession) subscribe(args []string) {
	for _, channel := range args[1:] {
		if !slices.Contains(s.subscribers[channel], s) {
			s.subscribers[channel], s.channels = append(s.subscribers[channel], s), s.channels+1
		}
		s.pushed(3)
		s.bulk("subscribe")
		s.bulk(channel)
		s.count(s.channels)
	}
}

func (s *redisSession) publish(args []string) {
	channel := args[1]
	s.subscribers[channel] = slices.DeleteFunc(s.subscribers[channel], func(to *redisSession) bool {
		message := resp{resp3: to.resp3}
		message.pushed(3)
		message.bulk("message")
		message.bulk(channel)
		message.bulk(args[2])
		return to.push == nil || !to.push(message.out)
	})
	s.count(len(s.subscribers[channel]))
}
