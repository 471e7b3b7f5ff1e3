
tiny_resnet1
data
conv1_wconv1"Conv*

kernel*
padY
conv1
conv1_scale

conv1_bias

conv1_mean
	conv1_varconv1_bn"	SpatialBN*
is_test
conv1_bnrelu1"Relu2
relu1
conv2_wconv2"Conv*

kernel*
padY
conv2
conv2_scale

conv2_bias

conv2_mean
	conv2_varconv2_bn"	SpatialBN*
is_test
conv2_bnrelu2"Relu2
relu2
conv3_wconv3"Conv*

kernel*
padY
conv3
conv3_scale

conv3_bias

conv3_mean
	conv3_varconv3_bn"	SpatialBN*
is_test
conv3_bn
relu1sum"Sum
sumrelu3"Relu.
relu3pool"AveragePool*
global_pooling-
pooldrop	drop_mask"Dropout*
is_test
drop
fc_w
fc_blogits"FC
logitsprob"Softmax:data:conv1_w:conv1_scale:
conv1_bias:
conv1_mean:	conv1_var:conv2_w:conv2_scale:
conv2_bias:
conv2_mean:	conv2_var:conv3_w:conv3_scale:
conv3_bias:
conv3_mean:	conv3_var:fc_w:fc_bBprob