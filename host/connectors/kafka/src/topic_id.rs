//! Asks the cluster for a topic's id, which tells it from an earlier topic of the same name. `rdkafka` has no call for it.
#![allow(unsafe_code, reason = "it calls librdkafka directly")]

use std::ffi::{CString, c_int};
use std::time::Duration;

use rdkafka::bindings as sys;
use rdkafka::client::{Client, ClientContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};

/// An object of the library's, and the function that frees it.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: the pointer came from the library, is not null, and is freed only here.
            unsafe { (self.1)(self.0) }
        }
    }
}

/// Blocks for up to `limit`. A cluster that gives its topics no ids answers 0.
pub(crate) fn topic_id<C: ClientContext>(
    client: &Client<C>,
    topic: &str,
    limit: Duration,
) -> KafkaResult<u128> {
    let name = CString::new(topic)?;
    let milliseconds = c_int::try_from(limit.as_millis()).unwrap_or(c_int::MAX);
    // SAFETY: the client outlives the call, and the library copies the name and the options. The event is freed before
    // its queue, and an answer that comes after the queue has gone is discarded.
    let answer = unsafe {
        let queue = Owned(sys::rd_kafka_queue_new(client.native_ptr()), sys::rd_kafka_queue_destroy);
        let topics = Owned(
            sys::rd_kafka_TopicCollection_of_topic_names([name.as_ptr()].as_mut_ptr(), 1),
            sys::rd_kafka_TopicCollection_destroy,
        );
        let operation = sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS;
        let options = Owned(
            sys::rd_kafka_AdminOptions_new(client.native_ptr(), operation),
            sys::rd_kafka_AdminOptions_destroy,
        );
        let mut error_text = [0; 128];
        sys::rd_kafka_AdminOptions_set_request_timeout(
            options.0,
            milliseconds,
            error_text.as_mut_ptr(),
            error_text.len(),
        );
        sys::rd_kafka_DescribeTopics(client.native_ptr(), topics.0, options.0, queue.0);
        let event = Owned(
            sys::rd_kafka_queue_poll(queue.0, milliseconds.saturating_add(1000)),
            sys::rd_kafka_event_destroy,
        );
        read_id(&event)
    };
    match answer {
        Err(Code::UnsupportedFeature) => Ok(0),
        answer => answer.map_err(KafkaError::MetadataFetch),
    }
}

fn read_id(event: &Owned<sys::rd_kafka_event_t>) -> Result<u128, Code> {
    if event.0.is_null() {
        return Err(Code::OperationTimedOut);
    }
    // SAFETY: everything read here belongs to the event, which is alive, and each pointer is checked before its use.
    unsafe {
        match Code::from(sys::rd_kafka_event_error(event.0)) {
            Code::NoError => {}
            code => return Err(code),
        }
        let result = sys::rd_kafka_event_DescribeTopics_result(event.0);
        if result.is_null() {
            return Err(Code::Fail);
        }
        let mut count = 0;
        let descriptions = sys::rd_kafka_DescribeTopics_result_topics(result, &raw mut count);
        if count == 0 {
            return Err(Code::UnknownTopicOrPartition);
        }
        match Code::from(sys::rd_kafka_error_code(sys::rd_kafka_TopicDescription_error(*descriptions))) {
            Code::NoError => {}
            code => return Err(code),
        }
        let id = sys::rd_kafka_TopicDescription_topic_id(*descriptions);
        let high = sys::rd_kafka_Uuid_most_significant_bits(id).cast_unsigned();
        let low = sys::rd_kafka_Uuid_least_significant_bits(id).cast_unsigned();
        Ok(u128::from(high) << 64 | u128::from(low))
    }
}
